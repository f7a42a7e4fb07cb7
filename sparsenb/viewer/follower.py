"""Keeps the page on the latest view. The work is done in a thread, so that the page stays alive."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import Thread
from typing import Any

from sparsenb.errors import SparsenbError
from sparsenb.support.secrets import without_secrets
from sparsenb.viewer.canvas import Canvas
from sparsenb.viewer.screens import Screen, Screens
from sparsenb.viewer.view import View

logger = logging.getLogger(__name__)

Change = Callable[[], None]
Deliver = Callable[[Change], object]  # has a change made in the thread that owns the page


class Follower:
    """`document` is that of a server's session, if any. `changed` is called after each change."""

    def __init__(
        self, screens: Screens, canvas: Canvas, document: Any, changed: Callable[[Screen | None], None]
    ) -> None:
        self._screens, self._canvas, self._document, self._changed = screens, canvas, document, changed
        self._latest: object = None
        self._shown = screens.first_view

    def stop(self) -> None:
        self._latest = None

    def follow(self, view: View, *, at_once: bool = False) -> None:
        """Earlier views that are still waiting are dropped."""
        self._latest = wish = object()
        work = partial(self._work, wish, view, self._canvas.side)
        if at_once or (deliver := self._deliverer()) is None:
            work(lambda change: change())
            return
        # A picture that was only moved is still true.
        moved = replace(self._shown, centre=view.centre, span=view.span, contrast=view.contrast)
        self._say(wish, "Working…", is_stale=moved != view)
        Thread(target=work, args=[deliver], daemon=True).start()

    def _deliverer(self) -> Deliver | None:
        """None in a script, where nothing else waits."""
        if self._document:
            return self._document.add_next_tick_callback
        with suppress(RuntimeError):
            return asyncio.get_running_loop().call_soon_threadsafe
        return None

    def _work(self, wish: object, view: View, side: int, deliver: Deliver) -> None:
        with self._screens.lock:
            try:
                for screen in self._screens.of(view, side) if wish is self._latest else ():
                    if wish is not self._latest:
                        break
                    deliver(partial(self._show, wish, view, screen))
            except Exception as error:  # a thread would only print it, and the page would wait for ever
                if not isinstance(error, SparsenbError | OSError):
                    logger.exception("the view could not be updated")
                text = without_secrets(f"The view could not be updated: {error}")
                deliver(partial(self._say, wish, text, is_stale=True, is_error=True))

    def _say(self, wish: object, text: str, **how: bool) -> None:
        if wish is self._latest:
            self._canvas.say(text, **how)
            self._changed(None)

    def _show(self, wish: object, view: View, screen: Screen) -> None:
        if wish is self._latest:
            self._shown = view
            self._canvas.show(screen)
            self._changed(screen)
