"""The vault agent: it answers, plans and proposes. It never acts, and cannot read a secret."""
