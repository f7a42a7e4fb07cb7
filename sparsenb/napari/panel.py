"""The dock widget. It only shows and polls: whatever reads or computes is on another thread."""

from collections.abc import Hashable
from concurrent.futures import Future
from contextlib import suppress

import napari
from magicgui import widgets
from napari.layers import Image as Layer
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication

from sparsenb.engine.settings import METHODS
from sparsenb.errors import InputError
from sparsenb.geometry.axes import resolve_axes
from sparsenb.napari.background import POLL_MILLISECONDS, in_background, one_line
from sparsenb.napari.controls import Note, TextBox, form, is_confirmed
from sparsenb.napari.result import Result
from sparsenb.napari.saving import Saving, command_for
from sparsenb.napari.shown import Shown
from sparsenb.napari.subject import Options, Subject

_AXES_HELP = (
    "One letter for each axis. Y and X are the plane. Along Z or T, neighbouring planes help each other.\n"
    "S holds colours or bands, denoised together, and C channels, each alone. N holds unrelated images."
)
_MEASURING = "Measuring the noise…"
_MEANINGS = {
    "Y": "rows",
    "X": "columns",
    "Z": "slices",
    "T": "frames",
    "C": "channels",
    "S": "colours or bands",
}


class Panel(widgets.Container):
    """Choose a layer and press Denoise."""

    def __init__(self, viewer: napari.Viewer) -> None:
        self._viewer, self._shown = viewer, Shown(viewer)
        self._subject: Subject | None = None
        self._finding: Future[Subject] | None = None
        # By the key of their subject:
        self._asked: dict[Hashable, Options] = {}
        self._measuring: dict[Hashable, Future[list[Result]]] = {}
        self._saving: Saving | None = None
        self._problem = ""

        self.layer = widgets.ComboBox(label="Layer", choices=self._layer_choices)
        self.axes = widgets.LineEdit(label="Axes", tooltip=_AXES_HELP)
        self.meaning = Note()
        self.method = widgets.ComboBox(label="Method", choices=list(METHODS), value="balanced")
        self.strength = widgets.FloatSlider(label="Strength", value=1, max=2, step=0.05, tracking=False)
        self.sigma = widgets.LineEdit(
            label="Sigma", tooltip="The noise's standard deviation, if you know it."
        )
        self.sigma.native.setPlaceholderText("measured")
        self.denoise = widgets.PushButton(text="Denoise")
        self.removed = widgets.CheckBox(text="Show what is removed")
        self.status, self.noise = Note(), TextBox()
        self.output = widgets.FileEdit(label="Save as", mode="w")
        self.same_type = widgets.CheckBox(text="Round to the input's type")
        self.save = widgets.PushButton(text="Save")
        self.progress = widgets.ProgressBar(max=100, visible=False)
        self.cancel = widgets.PushButton(text="Cancel", visible=False)
        self.saved = Note()
        self.noise.native.setPlaceholderText("The noise is described here.")
        self.command = TextBox(tooltip="Save runs this command.")
        self.command.max_height = 90
        self.copy = widgets.PushButton(text="Copy the command")
        super().__init__(
            labels=False,
            widgets=[
                form(self.layer, self.axes),
                self.meaning,
                form(self.method, self.strength, self.sigma),
                *(self.denoise, self.removed, self.status, self.noise),
                form(self.output),
                *(self.same_type, self.save, self.progress, self.cancel, self.saved, self.command, self.copy),
            ],
        )
        self.min_width = 320
        self._connect()
        self._follow_selection()
        self._on_layer()

    def _connect(self) -> None:
        self.layer.changed.connect(self._on_layer)
        for field in (self.axes, self.sigma):
            field.native.editingFinished.connect(self._on_setting)
        for control in (self.method, self.strength):
            control.changed.connect(self._on_setting)
        for control in (self.axes, self.method, self.strength, self.sigma, self.output, self.same_type):
            control.changed.connect(lambda: self._update())
        self.denoise.clicked.connect(self._denoise)
        self.removed.changed.connect(self._on_removed)
        self.save.clicked.connect(self._save)
        self.cancel.clicked.connect(self._cancel)
        self.copy.clicked.connect(lambda: QApplication.clipboard().setText(self.command.text))
        self._viewer.layers.selection.events.active.connect(self._follow_selection)
        timer = QTimer(self.native)
        timer.timeout.connect(self._poll)
        timer.start(POLL_MILLISECONDS)

    def _layer_choices(self, _: object = None) -> list[tuple[str, Layer]]:
        return [(layer.name, layer) for layer in self._shown.inputs()]

    def _follow_selection(self, _: object = None) -> None:
        self.layer.reset_choices()
        if (active := self._shown.input_of(self._viewer.layers.selection.active)) in self.layer.choices:
            self.layer.value = active

    def _on_layer(self) -> None:
        layer = self.layer.value
        if self._subject and self._subject.layer == layer:
            return
        self._subject, self._problem, self.saved.text = None, "", ""
        self._finding = None if layer is None else in_background(lambda: Subject.of(layer))
        self._update()

    def _take_subject(self, subject: Subject) -> None:
        """The controls go back to what it was last denoised with."""
        asked = self._asked.get(subject.key, {})
        self.axes.value, self.sigma.value = (
            asked.get("axes", subject.image.axes),
            str(asked.get("sigma") or ""),
        )
        self.method.value = asked.get("method", self.method.value)
        self.strength.value = asked.get("strength", self.strength.value)
        self.output.value, self._subject = subject.usual_output(), subject
        self._update()

    def _options(self) -> Options:
        try:
            sigma = float(self.sigma.value.replace(",", ".")) if self.sigma.value.strip() else None
        except ValueError:
            raise InputError("Sigma must be a number, or empty to measure the noise") from None
        return {
            "axes": self.axes.value.strip().upper(),
            "method": self.method.value,
            "strength": round(self.strength.value, 2),
            "sigma": sigma,
        }

    def _saving_options(self) -> Options:
        return self._options() | {"dtype": "same" if self.same_type.value else None}

    def _denoise(self) -> None:
        if (subject := self._subject) is None:
            return
        try:
            options, others = self._options(), self._shown.inputs()
        except InputError as error:
            self._problem = one_line(error)
            return
        self._problem, self._asked[subject.key] = "", options
        self._measuring[subject.key] = in_background(lambda: Result.all_for(subject.layer, others, options))

    def _take_results(self, results: list[Result]) -> None:
        with self._viewer.layers.selection.events.active.blocker(self._follow_selection):
            self._shown.show(results)
        self._on_removed()

    def _on_setting(self) -> None:
        """What is shown follows the controls, so that it is what Save writes."""
        if (subject := self._subject) is None:
            return
        with suppress(InputError):
            if self._asked.get(subject.key) == self._options() and not self._problem:
                return
        if subject.key in self._measuring or self._shown.result_of(subject.layer):
            self._denoise()

    def _on_removed(self) -> None:
        with self._viewer.layers.selection.events.active.blocker(self._follow_selection):
            self._shown.show_removed(self.layer.value if self.removed.value else None)

    def _save(self) -> None:
        output = self.output.value.expanduser()
        try:
            options = self._saving_options()
        except InputError as error:
            self.saved.text = one_line(error)
            return
        if output.exists() and not is_confirmed(self, f"Replace {output.name}?"):
            return
        options["overwrite"] = output.exists()
        self._saving = Saving(self.layer.value, str(output), options)
        self._update(options)

    def _cancel(self) -> None:
        if self._saving:
            self._saving.cancel()

    def _poll(self) -> None:
        try:
            if (finding := self._finding) and finding.done():
                self._finding = None
                self._take_subject(finding.result())
            for key in [key for key, future in self._measuring.items() if future.done()]:
                self._take_results(self._measuring.pop(key).result())
        except Exception as error:
            self._problem = one_line(error)
        if self._saving:
            self._follow_saving(self._saving)
        result = self._shown.result_of(self.layer.value)
        self.noise.text = result.in_words if result else ""
        self.status.text = self._problem or (_MEASURING if self._measuring else self._shown.progress())

    def _follow_saving(self, saving: Saving) -> None:
        self.progress.value, self.saved.text = saving.percent, f"Saving: {saving.stage}…"
        if saving.future.done():
            error = saving.future.exception()
            lines = [one_line(error)] if error else [f"Saved {saving.output}", *saving.future.result()]
            self.saved.text, self._saving = "\n".join(lines), None
            self._update()

    def _update(self, options: Options | None = None) -> None:
        """Whatever follows from the controls."""
        subject = self._subject
        self.denoise.enabled = self.axes.enabled = subject is not None
        self.save.enabled = subject is not None and self._saving is None
        self.progress.visible = self.cancel.visible = self._saving is not None
        self.meaning.text = _meaning(self.axes.value, subject.image.shape) if subject else ""
        self.command.text = ""
        if subject:
            with suppress(InputError):
                options = options or self._saving_options()
                self.command.text = command_for(subject, str(self.output.value.expanduser()), options)
        self.copy.enabled = bool(self.command.text)


def _meaning(axes: str, shape: tuple[int, ...]) -> str:
    try:
        letters = resolve_axes(shape, axes.strip())
    except InputError as error:
        return str(error)
    sides = zip(shape, letters, strict=True)
    return ", ".join(f"{size} {_MEANINGS.get(letter, 'unrelated images')}" for size, letter in sides)
