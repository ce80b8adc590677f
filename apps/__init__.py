"""Records and replays applications that other people wrote. docs/apps.md is the manual."""
