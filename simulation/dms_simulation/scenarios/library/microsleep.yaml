description: The eyes close for two seconds.
timeline:
  - {action: drive, duration_s: 6}
  - {action: close_eyes, duration_s: 2, events: [microsleep]}
  - {action: drive, duration_s: 2.5}
