description: An empty seat, a driver who gets in and sets off, and then a microsleep.
speed_kmh: 0
timeline:
  - {action: board, duration_s: 5}
  - {action: drive, duration_s: 2}
  - {action: drive, duration_s: 8, speed_kmh: 60}
  - {action: close_eyes, duration_s: 2, events: [microsleep]}
  - {action: drive, duration_s: 2.5}
