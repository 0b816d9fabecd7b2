# An invented calibration of a UR5e: errors of about 0.4 mm and 0.1 degrees in each link.
# Two frames lie metres away along their near-parallel axes, as a factory's can.
kinematics:
  shoulder:
    x: 0.000816367649
    y: -0.001022266013
    z: 0.162667239539
    roll: -0.001135539212
    pitch: -0.000905298584
    yaw: -0.000431194326
  upper_arm:
    x: -0.009590258332
    y: -12.39981581426
    z: -0.082755858174
    roll: 1.577442325828
    pitch: 0.000451573226
    yaw: -0.000705261589
  forearm:
    x: -0.432730193706
    y: -0.006438239603
    z: -20.300415977273
    roll: -0.000781601954
    pitch: 0.000963890777
    yaw: -0.000477107213
  wrist_1:
    x: -0.391816896519
    y: -7.9920852e-05
    z: 8.033309703826
    roll: 0.003091641702
    pitch: 0.001090211045
    yaw: -0.001010457471
  wrist_2:
    x: -7.313559e-05
    y: -0.099483789947
    z: 0.000774035214
    roll: 1.57025708614
    pitch: -0.000487117358
    yaw: 0.002004627203
  wrist_3:
    x: -0.000354583977
    y: 0.099483311907
    z: 0.000353015587
    roll: -1.569635626763
    pitch: 0.000183033407
    yaw: 0.00134020871
  hash: calib_example
