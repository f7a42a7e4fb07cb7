"""Saving runs the very command that the panel shows, in a process that can be ended at any moment."""

import atexit
import os
import re
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from napari.layers import Image as Layer

from sparsenb.errors import InputError, SparsenbError
from sparsenb.files.command import command_words, denoise_command
from sparsenb.files.workspace import Workspace
from sparsenb.geometry.axes import resolve_axes
from sparsenb.geometry.tiling import Window
from sparsenb.io.formats.tiff.writing import ImageJWriter, OmeTiffWriter, TiffWriter
from sparsenb.io.model import Feature, Image, Source, distinct
from sparsenb.io.output_path import OutputPath
from sparsenb.io.pixels import Array
from sparsenb.napari.background import in_background
from sparsenb.napari.subject import Options, Subject

_BAR = re.compile(rb"(?P<stage>\w+): +(?P<percent>\d+)%\|")
_COPY = "layer.tif"
_QUITTING_SECONDS = 10


class Cancelled(SparsenbError):
    pass


def command_for(subject: Subject, output: str, options: Options) -> str:
    """For a layer without a file, the command for a copy of it."""
    return denoise_command(subject.origin.path or _COPY, output, **subject.options(options))


class Saving:
    """Starts at once. `future` gives the command's warnings, or raises its error."""

    def __init__(self, layer: Layer, output: str, options: Options) -> None:
        self.output, self.stage, self.percent = output, "starting", 0
        self._is_cancelled = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._end_with_napari)
        self.future = in_background(lambda: self._run(Subject.of(layer), options))
        self.future.add_done_callback(lambda _: atexit.unregister(self._end_with_napari))

    def cancel(self) -> None:
        self._is_cancelled.set()
        if self._process:
            self._process.kill()

    def _end_with_napari(self) -> None:
        self.cancel()
        wait([self.future], _QUITTING_SECONDS)

    def _check_wanted(self) -> None:
        if self._is_cancelled.is_set():
            raise Cancelled("Saving was cancelled.")

    def _run(self, subject: Subject, options: Options) -> list[str]:
        workspace = Workspace(OutputPath.of(self.output))
        is_resumed = workspace.root.exists()
        with ExitStack() as stack:
            if subject.file:
                input, options = subject.origin.path, subject.options(options)
            else:
                input = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), _COPY))
                options = options | {"axes": self._write_copy(subject, options["axes"], Path(input))}
            status, messages = self._call(command_words(input, self.output, **options))
        if status == 0:
            return [message for message in messages if message.startswith(("warning", "sparsenb may"))]
        if self._is_cancelled.is_set() and workspace.root.exists() and not is_resumed:
            with suppress(InputError), workspace.claimed():  # refused if another run has come to use it
                workspace.recover()
                workspace.discard()
        self._check_wanted()
        raise SparsenbError(messages[-1].removeprefix("sparsenb: ") if messages else "the command was killed")

    def _write_copy(self, subject: Subject, axes: str, path: Path) -> str:
        """Return the axes in the order in which the copy has them."""
        pixels, self.stage = subject.image.pixels, "copying the layer"
        axes, done = resolve_axes(pixels.shape, axes), 0

        def read(window: Window) -> Array:
            nonlocal done
            self._check_wanted()
            values = pixels.read(window)
            done += values.nbytes
            self.percent = 100 * done // pixels.nbytes
            return values

        assumed = subject.image
        spacing = {
            new: assumed.spacing[old]
            for old, new in zip(assumed.axes, axes, strict=True)
            if old in assumed.spacing
        }
        image = replace(assumed, pixels=replace(pixels, read=read), axes=distinct(axes), spacing=spacing)
        kept = "".join(letter for letter in image.axes if letter in "YX" or image.size(letter) > 1)
        image = replace(image, pixels=image.arranged(kept), axes=kept)
        writer = _writer_for(image, path)
        writer.finish([[image.pixels]], "")
        return "".join(letter for letter in writer.layout(image)[0] if letter in kept)

    def _call(self, words: list[str]) -> tuple[int, list[str]]:
        """The exit status, and all that the command said but for its progress bar."""
        messages: list[bytes] = []
        unfinished = b""
        self.stage, self.percent = "measuring the noise", 0
        with subprocess.Popen(
            [sys.executable, "-P", "-m", *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            env=os.environ | {"TQDM_MININTERVAL": "0.1", "PYTHONIOENCODING": "utf-8"},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        ) as process:
            self._process = process
            if self._is_cancelled.is_set():
                process.kill()
            # A bar's line ends only when the next one starts, so whole lines would come late.
            while process.stdout and (said := process.stdout.read(2**16)):
                *lines, unfinished = re.split(b"[\r\n]", unfinished + said)
                messages += [line for line in map(bytes.strip, lines) if line and not _BAR.match(line)]
                for bar in filter(None, map(_BAR.match, [*lines, unfinished])):
                    self.stage, self.percent = bar["stage"].decode(), int(bar["percent"])
        return process.returncode, [message.decode(errors="replace") for message in messages]


def _writer_for(image: Image, path: Path) -> TiffWriter:
    """The plainest TIFF that keeps the most of the image's scale."""
    writers = []
    for kind in (TiffWriter, ImageJWriter, OmeTiffWriter):
        with suppress(InputError):
            writers.append(kind(Source("layer", [], [image]), path))
    wanted = {Feature.PIXEL_SIZE, Feature.STACK_SPACING, Feature.ALPHA}.intersection(image.features())
    return max(writers, key=lambda writer: sum(map(writer.keeps, wanted)))
