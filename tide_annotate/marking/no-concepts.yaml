# A concept file that lists no class.
{}
