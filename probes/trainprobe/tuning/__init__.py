"""Hyperparameter studies. Only `training/` needs torch.

`study` decides which trial is needed next, `scheduling` drives it, and `training` trains a trial.

- The *baseline* is the user's unchanged settings. Stored trials call it `own`.
- A *candidate* is a trial of other settings, and the *winner* is the best of the longest ones.
- A trial's *rung* is its length: rung n trains for 1/2**n of the real run.
- The *check* trains the winner and the baseline again, on new seeds.
- Budgets and costs are counted in full runs, and a lower score is always better.
"""
