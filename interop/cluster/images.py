"""Builds the cluster's images with no registry.

The product's is the last stage of deploy/Containerfile. Its build stage is replaced by programs
that are already built, and its base by BusyBox with this machine's C library.
"""

import re
import shutil
import subprocess
import tomllib

from program import ROOT

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
PRODUCT = f"microtome:{VERSION}"


def lay_out_base(root, busybox, programs):
    (root / "bin").mkdir(parents=True)
    shutil.copy(busybox, root / "bin")
    for applet in ("cat", "chown", "id", "ls", "sh", "sleep", "touch"):
        (root / "bin" / applet).symlink_to("busybox")

    needs = subprocess.check_output(["ldd", *programs], text=True)
    for library in set(re.findall(r"/(\S+) \(0x", needs)):
        (root / library).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"/{library}", root / library)


def lay_out_build_stage(root, programs):
    folder = root / "programs" / "bin"
    folder.mkdir(parents=True)
    for program in programs:
        subprocess.run(["strip", "-o", folder / program.name, program], check=True)

    with (root / "programs" / "third-party-licenses").open("w") as notices:
        command = ["packaging/licenses", "crates/cli", "crates/gateway", "crates/kubernetes"]
        subprocess.run(command, cwd=ROOT, stdout=notices, check=True)


def build(sandbox, debian, programs):
    """Returns an OCI archive of each image, as paths in the sandbox."""
    work = "/run/images"
    lay_out_base(sandbox.path(f"{work}/base"), debian / "usr/bin/busybox", programs)
    lay_out_build_stage(sandbox.path(f"{work}/build"), programs)
    sandbox.path(f"{work}/base/Containerfile").write_text(
        'FROM scratch\nCOPY . /\nENV PATH=/usr/local/bin:/bin\nCMD ["sleep", "infinity"]\n'
    )
    # The only images are those that are made here, and they are not signed.
    sandbox.path(f"{work}/policy").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')

    def buildah(verb, *arguments):
        flags = ["--storage-driver=vfs", f"--signature-policy={work}/policy", "--quiet"]
        helpers = f"CONTAINERS_HELPER_BINARY_DIR={debian}/usr/lib/podman"
        sandbox.run("env", helpers, "buildah", verb, *flags, *arguments)

    pause, offline = "localhost/pause:1", ["--pull=never", "--isolation=chroot"]
    buildah("build", *offline, f"--tag={pause}", f"{work}/base")
    buildah(
        "build",
        *offline,
        f"--tag={PRODUCT}",
        f"--file={ROOT}/deploy/Containerfile",
        f"--build-arg=BASE={pause}",
        f"--build-context=build={work}/build",
        ROOT,
    )

    # containerd knows an image by its full name, and this is what it makes of a short one.
    names = {pause: pause, PRODUCT: f"docker.io/library/{PRODUCT}"}
    archives = [f"{work}/{number}.tar" for number in range(len(names))]
    for archive, (tag, name) in zip(archives, names.items(), strict=True):
        buildah("push", "--disable-compression", tag, f"oci-archive:{archive}:{name}")
    return archives
