"""What `--input` names: one frame, a folder of them, a video or a camera."""

import itertools
import mimetypes
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from splitplan.errors import InputError
from splitplan.files import PathLike, reading
from splitplan.frames import video
from splitplan.frames.conform import Frame, fitting_for, make_frame
from splitplan.frames.ports import Ports
from splitplan.tensors import pictures
from splitplan.tensors.archive import natural_order
from splitplan.tensors.pictures import Fitting

_TENSOR_SUFFIXES = (".npy", ".npz", ".pb", ".bin", ".raw", ".dat")
_NAMED_ERRORS = 20


class Entry(NamedTuple):
    """`label` is for messages, and `stem` for the name of its outputs' file."""

    label: str
    stem: str
    frame: Frame


def _warn_of_other_media(folder: Path, others: list[Path]) -> None:
    def is_media(file: Path) -> bool:
        kind = mimetypes.guess_type(f"file{file.suffix}")[0] or ""
        return kind.startswith(("image/", "video/"))

    if media := list(filter(is_media, others)):
        warnings.warn(
            f"{folder} has pictures or videos that are not run, such as {media[0].name}: "
            f"{len(media):,} in all.",
            stacklevel=1,
        )


def _folder_files(folder: Path, ports: Ports) -> list[Path]:
    suffixes = _TENSOR_SUFFIXES + (pictures.SUFFIXES if ports.picture else ())
    with reading(folder):
        visible = [file for file in folder.iterdir() if not file.name.startswith(".")]
    files = [file for file in visible if file.suffix.lower() in suffixes and not file.is_dir()]
    if files:
        _warn_of_other_media(folder, sorted(set(visible).difference(files)))
        return sorted(files, key=lambda file: natural_order(file.name))
    if any(file.suffix.lower() in pictures.SUFFIXES for file in visible):
        raise InputError(f"--input: {folder} holds pictures, which need a plan made with --image.")
    raise InputError(f"--input: {folder} holds no {', '.join(suffixes)} file.")


class Source:
    """A bad frame is left out, and its error is kept. Only a lone one raises, and at once."""

    def __init__(self, given: PathLike | None, ports: Ports, limit: int | None = None) -> None:
        if limit is not None and limit < 1:
            raise InputError(f"--frames: {limit} is not one or more.")
        self._name, self._ports, self._limit = str(given), ports, limit
        self.errors: list[InputError] = []
        self.fits: list[Fitting] = []
        self._newest: video.Newest | None = None
        path = Path(self._name)
        self.is_live = given is not None and video.is_live(self._name)
        is_folder = given is not None and not self.is_live and path.is_dir()
        named_as_video = path.suffix.lower() in (*video.SUFFIXES, *video.BARE_SUFFIXES)
        self.is_video = self.is_live or (named_as_video and not is_folder)
        if self.is_video and not ports.picture:
            raise InputError(f"{video.shown(self._name)} is video: plan with --image to run it.")
        self.files = _folder_files(path, ports)[:limit] if is_folder else []
        """Of a folder."""
        self._lone: Entry | None = None
        if given is None:
            self._lone = Entry("The seeded frame", "", make_frame(ports, None))
        elif not (is_folder or self.is_video):
            self._lone = self._from_file(path)

    @property
    def is_lone(self) -> bool:
        return self._lone is not None

    @property
    def count(self) -> int | None:
        """If it is known beforehand."""
        return self._limit if self.is_video else len(self.files) or 1

    @property
    def dropped(self) -> int:
        return self._newest.dropped if self._newest else 0

    def _fitted(self, pixels: video.Pixels, source: str) -> Frame:
        fitting = replace(fitting_for(self._ports, *pixels.shape[1::-1]), source=source)
        if fitting not in self.fits[-1:]:
            self.fits.append(fitting)
        return make_frame(self._ports, pixels)

    def _from_file(self, file: Path) -> Entry:
        if self._ports.picture and pictures.is_picture(file):
            return Entry(str(file), file.stem, self._fitted(pictures.decoded(file), file.name))
        return Entry(str(file), file.stem, make_frame(self._ports, file))

    def _from_folder(self) -> Iterator[Entry]:
        for file in self.files:
            try:
                yield self._from_file(file)
            except InputError as error:
                self.errors.append(error.with_traceback(None))

    def _from_video(self) -> Iterator[Entry]:
        frames, name = video.decoded_frames(self._name), video.shown(self._name)
        numbered: Iterable[tuple[int, video.Pixels]] = enumerate(frames)
        if self.is_live:
            numbered = self._newest = video.Newest(frames)
        try:
            for number, pixels in itertools.islice(numbered, self._limit):
                yield Entry(f"{name}, frame {number}", f"{number:06}", self._fitted(pixels, name))
        except InputError as error:
            self.errors.append(error)

    def __iter__(self) -> Iterator[Entry]:
        if self._lone:
            return iter([self._lone])
        return self._from_video() if self.is_video else self._from_folder()

    def failure(self) -> InputError | None:
        """One error for all the bad frames, once the others are done."""
        if len(self.errors) < 2:
            return next(iter(self.errors), None)
        first, *others = self.errors
        named = "".join(f"\n{error}" for error in others[:_NAMED_ERRORS])
        return InputError(f"{first} {len(others):,} more failed too.{named}")
