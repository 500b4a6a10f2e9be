//! A folder of compiled kernels and timed choices, which makes a second load of a model quick.
//!
//! An entry is one file, which appears whole or not at all, and holds its key and a checksum. So the
//! folder may be deleted or shared at any time. Nothing that goes wrong here fails a load.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;

/// Beyond this, the oldest entries are removed when the cache is opened.
const MAX_BYTES: u64 = 512 << 20;

/// What a file takes of a disk at least.
const BLOCK_BYTES: u64 = 4096;

/// Starts the name of every file of ours, so that no other is ever removed.
const PREFIX: &str = "gpu-";

#[derive(Clone)]
pub(crate) struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// The cache of the user who runs this process, unless they have turned it off or it is unusable.
    pub(crate) fn of_user() -> Option<Self> {
        Self::at(folder(|name| std::env::var_os(name))?)
    }

    pub(crate) fn at(folder: PathBuf) -> Option<Self> {
        Self::open(folder, MAX_BYTES)
    }

    fn open(folder: PathBuf, max_bytes: u64) -> Option<Self> {
        let cache = Self { folder };
        cache.make_folder().ok()?;
        let _ = cache.trim(max_bytes);
        Some(cache)
    }

    fn make_folder(&self) -> io::Result<()> {
        (DirBuilder::new().recursive(true).mode(0o700)).create(&self.folder)
    }

    fn trim(&self, max_bytes: u64) -> io::Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && let Ok(metadata) = entry.metadata()
            {
                let bytes = metadata.len().next_multiple_of(BLOCK_BYTES);
                files.push((metadata.modified()?, bytes, entry.path()));
            }
        }
        files.sort_unstable();

        let mut kept = 0;
        for (_, bytes, path) in files.into_iter().rev() {
            kept += bytes;
            if kept > max_bytes {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn path(&self, key: &str) -> PathBuf {
        (self.folder).join(format!("{PREFIX}{:016x}", fingerprint(key)))
    }

    pub(crate) fn get(&self, key: &str) -> Option<Vec<u8>> {
        let mut file = fs::File::open(self.path(key)).ok()?;
        // An entry may be machine code, so only one that nobody else could have written is trusted.
        let metadata = file.metadata().ok()?;
        if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
            return None;
        }

        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut file, &mut bytes).ok()?;
        let (checksum, rest) = bytes.split_first_chunk()?;
        let value = rest.strip_prefix(key.as_bytes())?.strip_prefix(b"\0")?;
        (crc32fast::hash(rest) == u32::from_le_bytes(*checksum)).then(|| value.to_vec())
    }

    pub(crate) fn put(&self, key: &str, value: &[u8]) {
        let _ = self.write(key, value);
    }

    fn write(&self, key: &str, value: &[u8]) -> io::Result<()> {
        self.make_folder()?;
        let rest = [key.as_bytes(), b"\0", value].concat();
        let mut file = tempfile::NamedTempFile::with_prefix_in(PREFIX, &self.folder)?;
        file.write_all(&crc32fast::hash(&rest).to_le_bytes())?;
        file.write_all(&rest)?;
        file.persist(self.path(key))?;
        Ok(())
    }
}

/// Stands for a long text.
pub(crate) fn fingerprint(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(text.as_bytes());
    hasher.finish()
}

/// `MICROTOME_CACHE_DIR`, which is empty for no cache, or else a folder among the user's caches.
fn folder(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    if let Some(folder) = variable("MICROTOME_CACHE_DIR") {
        return std::path::absolute(folder).ok();
    }
    let absolute = |name| Some(PathBuf::from(variable(name)?)).filter(|it| it.is_absolute());
    let caches = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
    Some(caches.join("microtome"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::time::{Duration, SystemTime};

    use super::*;

    fn scratch() -> (tempfile::TempDir, Cache) {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::open(home.path().join("cache"), MAX_BYTES).unwrap();
        (home, cache)
    }

    #[test]
    fn an_entry_that_is_cut_short_or_changed_is_absent_until_it_is_written_again() {
        let (_home, cache) = scratch();
        cache.put("key", b"value");
        let whole = fs::read(cache.path("key")).unwrap();

        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            for bytes in [&whole[..at], &changed] {
                fs::write(cache.path("key"), bytes).unwrap();
                assert_eq!(cache.get("key"), None);
            }
        }
        cache.put("key", b"value");
        assert_eq!(cache.get("key").unwrap(), b"value");
    }

    #[test]
    fn an_entry_serves_only_its_own_key() {
        let (_home, cache) = scratch();
        cache.put("key and more", b"value");
        fs::rename(cache.path("key and more"), cache.path("key")).unwrap();

        assert_eq!(cache.get("key"), None);
    }

    #[test]
    fn entries_are_private_and_one_that_others_could_write_is_ignored() {
        let (_home, cache) = scratch();
        cache.put("key", b"value");
        for path in [&cache.folder, &cache.path("key")] {
            assert_eq!(path.metadata().unwrap().mode() & 0o077, 0);
        }

        fs::set_permissions(cache.path("key"), fs::Permissions::from_mode(0o666)).unwrap();
        assert_eq!(cache.get("key"), None);
    }

    #[test]
    fn readers_see_whole_entries_while_others_write_and_delete_the_folder() {
        let (_home, cache) = scratch();
        std::thread::scope(|scope| {
            for byte in 0..3 {
                let cache = &cache;
                scope.spawn(move || {
                    for turn in 0..100 {
                        cache.put("key", &[byte; 5000]);
                        if let Some(value) = cache.get("key") {
                            assert_eq!(value, [value[0]; 5000]);
                        }
                        if turn % 10 == 0 {
                            let _ = fs::remove_dir_all(&cache.folder);
                        }
                    }
                });
            }
        });

        cache.put("key", b"value");
        assert_eq!(cache.get("key").unwrap(), b"value");
    }

    #[test]
    fn a_full_cache_loses_its_oldest_entries_and_no_other_file() {
        let (_home, cache) = scratch();
        let other = cache.folder.join("notes.txt");
        fs::write(&other, [0; 10_000]).unwrap();
        for (age, key) in [(3, "oldest"), (1, "newest"), (2, "older")] {
            cache.put(key, b"value");
            let time = SystemTime::now() - Duration::from_secs(age);
            (fs::File::open(cache.path(key)).unwrap().set_modified(time)).unwrap();
        }

        let cache = Cache::open(cache.folder, 2 * BLOCK_BYTES).unwrap();
        let kept = ["oldest", "older", "newest"].map(|key| cache.get(key).is_some());
        assert_eq!(kept, [false, true, true]);
        assert!(other.exists());
    }

    #[test]
    fn the_folder_follows_the_environment() {
        let with = |variables: &[(&str, &str)]| {
            let value = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.into());
            folder(value).map(|path| path.display().to_string())
        };
        let home = ("HOME", "/home/ann");

        assert_eq!(with(&[home]).unwrap(), "/home/ann/.cache/microtome");
        assert_eq!(
            with(&[home, ("XDG_CACHE_HOME", "/c")]).unwrap(),
            "/c/microtome"
        );
        assert_eq!(with(&[home, ("MICROTOME_CACHE_DIR", "/d")]).unwrap(), "/d");
        assert_eq!(with(&[home, ("MICROTOME_CACHE_DIR", "")]), None);
        assert_eq!(with(&[]), None);
    }
}
