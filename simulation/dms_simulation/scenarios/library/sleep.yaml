description: The eyes close for four and a half seconds.
timeline:
  - {action: drive, duration_s: 6}
  - {action: close_eyes, duration_s: 4.5, events: [microsleep, sleep]}
  - {action: drive, duration_s: 2.5}
