"""Make `import wandb` return the stand-in where wandb is not installed."""

import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Finder:
    """An import hook. It must come first, or a `wandb` folder of old runs would be imported."""

    _stand_in: ModuleType | None = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_submodule = name.startswith("wandb.") and sys.modules.get("wandb") is self._stand_in
        if is_submodule or (name == "wandb" and not self._is_installed()):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        from .module import Wandb, generate_id
        from .recorded import start

        if spec.name == "wandb":
            self._stand_in = self._stand_in or Wandb("wandb", start)
            return self._stand_in
        # A name in a submodule, such as `wandb.sdk.wandb_run.Run`, resolves to the top-level name.
        submodule = ModuleType(spec.name)
        vars(submodule).update(__getattr__=self._attribute, generate_id=generate_id)
        return submodule

    def exec_module(self, module: ModuleType) -> None:
        pass

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Provide package metadata, since Lightning checks wandb's version before importing it."""
        if getattr(context, "name", None) == "wandb" and not self._is_installed():
            from importlib.metadata import Distribution

            from .module import Wandb

            files = {"METADATA": f"Name: wandb\nVersion: {Wandb.__version__}\n"}
            methods = {"read_text": staticmethod(files.get), "locate_file": staticmethod(str)}
            yield type("StandIn", (Distribution,), methods)()

    def _attribute(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._stand_in, name)

    def _is_installed(self) -> bool:
        others = (each for each in sys.meta_path if not isinstance(each, Finder))
        specs = (each.find_spec("wandb", None) for each in others if hasattr(each, "find_spec"))
        return any(spec and spec.origin for spec in specs)
