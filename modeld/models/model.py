"""From what the user typed after --model to a recognised model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from modeld import ModelError
from modeld.config import STARTER
from modeld.models import catalog
from modeld.models.interface import Interface, recognise
from modeld.models.onnx_file import OnnxFile, read_file
from modeld.models.rules import RELEASE_RULES, Rules

STARTER_PATH = Path(__file__).with_name("starter.onnx")
STARTER_NOTICE = "the starter model is not supercombo and is not fit to drive; `flowpilot models pull` fetches comma's"
PAIR = ("driving_vision.onnx", "driving_policy.onnx")


@dataclass(frozen=True)
class Model:
    name: str
    files: list[OnnxFile]
    interface: Interface
    rules: Rules
    official: bool  # its hashes are in the catalogue
    notice: str  # what its user should be told, if anything

    @cached_property
    def sha256(self) -> str:
        """Of each file, joined by "+"."""
        return "+".join(file.sha256 for file in self.files)

    @property
    def weight_count(self) -> int:
        return sum(file.signature.weight_count for file in self.files)


def load_model(choice: str | None = None) -> Model:
    """`choice` is a name, an .onnx file or a folder with a pair; None is the user's default."""
    if choice is None:
        choice = catalog.default_model()
    model = read_model(find_files(choice))
    if catalog.find_release(choice) and not model.official:
        raise ModelError(f"the files of model {choice} are not the released ones; run `flowpilot models pull {choice}`")
    return model


def read_model(paths: list[Path]) -> Model:
    return recognise_files([read_file(path) for path in paths])


def recognise_files(files: list[OnnxFile]) -> Model:
    place = files[0].path.parent if len(files) > 1 else files[0].path
    try:
        interface = recognise([file.signature for file in files])
    except ModelError as error:
        raise ModelError(f"{place}: {error}") from error
    generation = interface.generation
    unknown = ", ".join(map(repr, interface.ignored_heads))
    notices = [f"unknown output heads are ignored: {unknown}"] if unknown else []
    if release := catalog.identify([file.sha256 for file in files]):
        rules = RELEASE_RULES.get(release.name, generation.rules)
        return Model(release.name, files, interface, rules, True, "; ".join(notices))
    if place == STARTER_PATH:
        return Model(STARTER, files, interface, generation.rules, False, STARTER_NOTICE)
    notice = f"{place.name} is not in the catalogue; it is fed by the newest rules of its generation, {generation.name}"
    return Model(place.name, files, interface, generation.rules, False, "; ".join([notice, *notices]))


def find_files(choice: str) -> list[Path]:
    if not choice:
        raise ModelError("the model's name is empty")
    if choice == STARTER:
        return [STARTER_PATH]
    if release := catalog.find_release(choice):
        if not release.installed:
            raise ModelError(f"model {choice} is not downloaded; run `flowpilot models pull {release.name}`")
        return [release.location(file) for file in release.files]
    path = Path(choice).expanduser().absolute()
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ModelError(f"{choice} is neither a model file nor a name that `flowpilot models list` shows")
    if missing := [name for name in PAIR if not (path / name).is_file()]:
        raise ModelError(f"the folder {choice} has no {' and no '.join(missing)}")
    return [path / name for name in PAIR]
