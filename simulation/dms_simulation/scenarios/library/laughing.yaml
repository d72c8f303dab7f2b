description: Talking and laughing while watching the road.
timeline:
  - {action: drive, duration_s: 6}
  - {action: talk, duration_s: 2}
  - {action: laugh, duration_s: 3.5}
  - {action: talk, duration_s: 1.5}
  - {action: laugh, duration_s: 2.5}
  - {action: drive, duration_s: 1.5}
