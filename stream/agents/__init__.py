"""The Faust app of `tocsin run`: the route and score agents, and what keeps them going."""
