//! Files that people pass by mistake.

const PICKLE: &str = "a Python pickle, which is never loaded because it can run code; \
                      save the array with numpy.save";
pub const PYTORCH: &str = "a PyTorch file; save the tensor with numpy.save(path, tensor.numpy())";
pub const WORKBOOK: &str = "a spreadsheet workbook or another office document; export it as CSV";
const COMPRESSED: &str = "a compressed file; unpack it first";
const IMAGE: &str = "an image; decode and scale it as the model expects, then use numpy.save";

const SIGNATURES: [(&[u8], &str); 15] = [
    (b"\x80\x02", PICKLE),
    (b"\x80\x03", PICKLE),
    (b"\x80\x04", PICKLE),
    (b"\x80\x05", PICKLE),
    (b"cnumpy", PICKLE),
    (b"(lp0\n", PICKLE),
    (b"\x1f\x8b", COMPRESSED),
    (b"\x28\xb5\x2f\xfd", COMPRESSED),
    (b"\xfd7zXZ", COMPRESSED),
    (b"BZh9", COMPRESSED),
    (b"\x89PNG", IMAGE),
    (b"\xff\xd8\xff", IMAGE),
    (b"\xd0\xcf\x11\xe0", WORKBOOK),
    (b"PAR1\x15", "a Parquet file; export it as CSV or .npy"),
    (b"\x89HDF", "an HDF5 file; save the array with numpy.save"),
];

/// What a file that starts with `head` is, and what to do about it. `text` is the same bytes
/// decoded, if they are text.
pub fn describe(head: &[u8], text: Option<&str>) -> Option<&'static str> {
    let signed = SIGNATURES
        .iter()
        .find(|(signature, _)| head.starts_with(signature));

    if let Some((_, description)) = signed {
        return Some(description);
    }

    let text = text?.to_ascii_lowercase();
    let text = text.trim_start();
    let starts_with_any = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    let opens_list = text
        .strip_prefix('[')
        .is_some_and(|rest| !rest.starts_with(char::is_alphabetic));

    if text.starts_with("version https://git-lfs") {
        Some("a Git LFS pointer, not the data; fetch the data with `git lfs pull`")
    } else if starts_with_any(&["<!doctype", "<html", "<head", "<!--", "<?xml"]) {
        Some("a web page, not the data; download the raw file instead")
    } else if text.starts_with('{') || opens_list {
        Some("JSON or a printed list; save the numbers as CSV or with numpy.save")
    } else {
        None
    }
}
