"""Create, plan, build, inspect, compare and share a DVC project as a whole."""
