"""Results for people: score sheets, their files, and pictures."""
