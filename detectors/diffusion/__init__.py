"""Two detectors that hide parts of a window, impute them by diffusion and score the difference.

`settings`, `windows`, `forecasts` and `scorer` run in the engine, without torch. The rest runs in workers.
"""
