"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each matrix's gradient covariances."""

import torch

_MOMENTUM, _MEMORY, _STEPS_PER_BASIS = 0.93, 0.99, 40


class Soap:
    """Optimises stacks of matrices, each of shape (stages, rows, columns)."""

    def __init__(self, matrices):
        self.matrices, self.states, self.steps = matrices, [{} for _ in matrices], 0

    @torch.no_grad()
    def step(self, rate):
        self.steps += 1
        correction = (1 - _MEMORY**self.steps) ** 0.5 / (1 - _MOMENTUM**self.steps)
        for matrix, state in zip(self.matrices, self.states, strict=True):
            gradient = matrix.grad
            if not state:
                state.update(mean=torch.zeros_like(matrix), square=torch.zeros_like(matrix), left=0, right=0)
            if self.steps < 100 or self.steps % 4 == 0:
                state["left"] = 0.97 * state["left"] + gradient @ gradient.mT
                state["right"] = 0.97 * state["right"] + gradient.mT @ gradient
            if self.steps < 5 or self.steps % _STEPS_PER_BASIS == 0:
                state["bases"] = [
                    torch.linalg.eigh(state[side].double())[1].float() for side in ("left", "right")
                ]
            left, right = state["bases"]
            state["mean"].lerp_(gradient, 1 - _MOMENTUM)
            state["square"].lerp_((left.mT @ gradient @ right).square(), 1 - _MEMORY)
            direction = (left.mT @ state["mean"] @ right) / (state["square"].sqrt() + 1e-10)
            matrix.sub_(
                left @ direction.clamp(-1 / correction, 1 / correction) @ right.mT, alpha=rate * correction
            )
