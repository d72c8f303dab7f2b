description: A yawn.
timeline:
  - {action: drive, duration_s: 6}
  - {action: yawn, duration_s: 4.5, events: [yawn]}
  - {action: drive, duration_s: 2.5}
