"""SVG drawings with named parts, as exemplars whose masks are exact by construction."""
