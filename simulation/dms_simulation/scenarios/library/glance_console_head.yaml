description: A long head-led glance at the centre console.
timeline:
  - {action: drive, duration_s: 6}
  - {action: glance, target: console, style: head, duration_s: 4.5, events: [long_distraction]}
  - {action: drive, duration_s: 2.5}
