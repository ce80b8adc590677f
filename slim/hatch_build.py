"""Takes rewound-slim's files from the repository's one source tree, which lies outside this project's folder."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Left out, so that they never run on whatever NumPy or Polars the app happens to have.
FULL_PACKAGES = ("rewound.lens", "rewound.report.html", "rewound.traffic", "rewound.whatif")


class SharedSource(BuildHookInterface):
    def initialize(self, version, build_data):
        here = Path(self.root)
        is_unpacked_sdist = (here / "PKG-INFO").exists()
        if version == "editable" or (is_unpacked_sdist and self.target_name == "sdist"):
            return
        top = here if is_unpacked_sdist else here.parent
        source = top / "src"
        left_out = [source.joinpath(*name.split(".")) for name in FULL_PACKAGES]
        base = top if self.target_name == "sdist" else source
        for file in (source / "rewound").rglob("*"):
            if (
                file.is_file()
                and "__pycache__" not in file.parts
                and not any(map(file.is_relative_to, left_out))
            ):
                build_data["force_include"][str(file)] = file.relative_to(base).as_posix()
        licences = "force_include" if self.target_name == "sdist" else "extra_metadata"
        build_data[licences][str(top / "LICENSE")] = "LICENSE"
