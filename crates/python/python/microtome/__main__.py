"""usage: python -m microtome SCRIPT [ARGS]
       python -m microtome -m MODULE [ARGS]

Runs a Python program with Microtome as the first provider of its ONNX Runtime sessions, and of
those in the Python processes that it starts. MICROTOME_VF names the VF to use, if any."""

import os
import sys
from pathlib import Path


def main() -> None:
    arguments = sys.argv[1:]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, file=sys.stdout if arguments else sys.stderr)
        sys.exit(0 if arguments else 2)
    if sys.flags.ignore_environment or sys.flags.no_site:
        sys.exit("microtome: with -E, -I or -S, call microtome.patch_onnxruntime() in the program")

    # A new interpreter runs the program, so that it is `__main__` in every way.
    paths = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    ours = sys.orig_argv[1 : -len(arguments)]
    flags = ours[:-2] if ours[-2:-1] == ["-m"] else []
    os.execv(sys.executable, [sys.executable, *flags, *arguments])


if __name__ == "__main__":
    main()
