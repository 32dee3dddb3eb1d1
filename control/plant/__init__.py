"""A control task's model and costs, as the planner and the estimator evaluate them."""
