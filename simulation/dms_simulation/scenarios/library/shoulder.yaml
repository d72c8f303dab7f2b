description: A short check over the shoulder, and then a long look.
timeline:
  - {action: drive, duration_s: 6}
  - {action: glance, target: shoulder, duration_s: 1}
  - {action: drive, duration_s: 4}
  - {action: glance, target: shoulder, duration_s: 4.5, events: [long_distraction]}
  - {action: drive, duration_s: 2.5}
