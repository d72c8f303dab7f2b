description: Talking while watching the road.
timeline:
  - {action: drive, duration_s: 6}
  - {action: talk, duration_s: 10}
  - {action: drive, duration_s: 1}
