"""The one loop under every command that plans: plan, build, apply, prove, revise, advise."""
