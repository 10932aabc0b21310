"""The fold over past events: replay, explain, audit and counterfactuals."""
