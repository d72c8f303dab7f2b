description: A passenger looks away and sleeps while the driver is attentive. Then the driver has a microsleep.
timeline:
  - {action: drive, duration_s: 6}
  - {action: drive, duration_s: 9}
  - {action: close_eyes, duration_s: 2, events: [microsleep]}
  - {action: drive, duration_s: 2.5}
passenger:
  - {action: talk, duration_s: 3}
  - {action: glance, target: lap, duration_s: 4.5}
  - {action: drive, duration_s: 1}
  - {action: close_eyes, duration_s: 4.5}
