"""The rollouts' share in a plan: which objects they steer, and their state laid over Git's."""
