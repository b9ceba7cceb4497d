"""Two detectors that hide parts of a window, impute them by diffusion and score the difference.

`settings`, `norms`, `windows`, `evidence` and `scorer` run in the engine, without torch. The rest runs in workers.
"""
