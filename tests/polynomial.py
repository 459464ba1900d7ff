"""One family of equations, whose members all share their compiled code."""

import driftwell as dw


def cubic(initial, t1, *, linear=1.0, square=0.0, cube=-1.0, constant=0.0, diffusion=1.0):
    def drift(t, x):
        return constant + linear * x + square * x**2 + cube * x**3

    return dw.FokkerPlanck(drift, diffusion, initial, t1)
