<!-- A made-up desk arm of five geared servos, with a reach of 0.36 m. -->
<mujoco model="five">
  <default>
    <joint axis="0 1 0" armature="0.008"/>
    <geom type="capsule" size="0.015" contype="0" conaffinity="0"/>
    <motor ctrlrange="-4 4"/>
  </default>
  <worldbody>
    <body pos="0 0 0.03">
      <joint name="waist" axis="0 0 1"/>
      <geom fromto="0 0 0 0 0 0.05" mass="0.1"/>
      <body pos="0 0 0.05">
        <joint name="shoulder"/>
        <geom fromto="0 0 0 0 0 0.13" mass="0.14"/>
        <body pos="0 0 0.13">
          <joint name="elbow"/>
          <geom fromto="0 0 0 0.125 0 0" mass="0.13"/>
          <body pos="0.125 0 0">
            <joint name="wrist"/>
            <geom fromto="0 0 0 0.05 0 0" mass="0.09"/>
            <body pos="0.05 0 0">
              <joint name="hand" axis="0 0 1"/>
              <geom fromto="0 0 0 0.06 0 0" mass="0.1"/>
              <site name="flange" pos="0.06 0 0"/>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="waist"/>
    <motor joint="shoulder"/>
    <motor joint="elbow"/>
    <motor joint="wrist"/>
    <motor joint="hand"/>
  </actuator>
</mujoco>
