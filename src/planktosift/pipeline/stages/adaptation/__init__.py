"""The stages from `generate` to `fit` of a workspace that has adopted a model.

Without the model's library, training its network would cause catastrophic forgetting. So the network is frozen, and
gains a linear output for each class that it lacks. Every round starts from the adopted model, with all labels so far.
"""
