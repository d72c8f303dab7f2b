description: A blink, a yawn, a distraction and a microsleep.
timeline:
  - {action: drive, duration_s: 6}
  - {action: blink, duration_s: 1}
  - {action: yawn, duration_s: 3.5, events: [yawn]}
  - {action: drive, duration_s: 2}
  - {action: glance, target: console, duration_s: 4.2, events: [long_distraction]}
  - {action: drive, duration_s: 2.5}
  - {action: close_eyes, duration_s: 2, events: [microsleep]}
  - {action: drive, duration_s: 2}
