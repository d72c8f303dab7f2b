description: The eyes close, and then the head drops.
timeline:
  - {action: drive, duration_s: 6}
  - {action: slump, duration_s: 9, events: [microsleep, sleep, unresponsive]}
  - {action: drive, duration_s: 3}
