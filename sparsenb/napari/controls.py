"""Controls in which names and paths stay text. Qt would take some of them for HTML."""

from typing import Any

from magicgui import widgets
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMessageBox, QSizePolicy


class Note(widgets.Label):
    """A few wrapped lines, which take no room while they are empty."""

    def __init__(self) -> None:
        super().__init__(visible=False)
        self.native.setTextFormat(Qt.TextFormat.PlainText)
        self.native.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Minimum)
        self.native.setWordWrap(True)

    @property
    def text(self) -> str:
        return self.value

    @text.setter
    def text(self, text: str) -> None:
        self.value, self.visible = text, bool(text)


class TextBox(widgets.TextEdit):
    """Any amount of text, to read and to select."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.native.setReadOnly(True)

    @property
    def text(self) -> str:
        return self.value

    @text.setter
    def text(self, text: str) -> None:
        if text != self.value:  # which would end a selection
            self.native.setPlainText(text)


def form(*controls: widgets.Widget) -> widgets.Container:
    """Controls with their labels."""
    container = widgets.Container(widgets=controls)
    container.margins = (0, 0, 0, 0)
    return container


def is_confirmed(parent: widgets.Widget, question: str) -> bool:
    yes, no = QMessageBox.StandardButton.Yes, QMessageBox.StandardButton.No
    box = QMessageBox(QMessageBox.Icon.Question, "sparsenb", question, yes | no, parent.native)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDefaultButton(no)
    return box.exec() == yes
