"""Records Paddle's calls as a graph, and replays that into the native builder."""
