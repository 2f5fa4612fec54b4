"""What moves and remembers: routers, the clock, shards, the trainer and their two drivers."""
