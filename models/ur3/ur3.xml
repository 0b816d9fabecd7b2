<!-- A UR3 (CB3) from Universal Robots' published figures (see NOTICE).
     The world frame is the base frame that the teach pendant shows. -->
<mujoco model="ur3">
  <compiler angle="degree" inertiafromgeom="false"/>

  <custom>
    <!-- MJCF has no attribute for these two: rad/s for each joint, and kg at the flange. -->
    <numeric name="speed_limit" data="3.14159265 3.14159265 3.14159265 6.28318531 6.28318531 6.28318531"/>
    <numeric name="payload_limit" data="3"/>
  </custom>

  <default>
    <joint axis="0 0 1" range="-360 360"/>
    <!-- Capsules only: their distances have a closed form, which the training loss uses. -->
    <geom type="capsule" rgba="0.8 0.81 0.83 1"/>
    <default class="visual">
      <geom type="cylinder" contype="0" conaffinity="0" group="2" rgba="0.47 0.49 0.52 1"/>
    </default>
  </default>

  <worldbody>
    <body name="base">
      <inertial pos="0 0 0.02" mass="2" diaginertia="0.00305 0.00305 0.005625"/>
      <geom class="visual" fromto="0 0 0 0 0 0.05" size="0.064"/>
      <geom name="base" fromto="0 0 0.05 0 0 0.155" size="0.047"/>

      <body name="shoulder" pos="0 0 0.1519" gravcomp="1">
        <inertial pos="0 0 -0.02" mass="2" diaginertia="0.0080931667 0.0080931667 0.005625"/>
        <joint name="shoulder_pan"/>
        <geom class="visual" fromto="0 0 0 0 -0.1198 0" size="0.046"/>

        <body name="upper_arm" euler="90 0 0" gravcomp="1">
          <inertial pos="-0.11365 0 0.1157" mass="3.42" diaginertia="0.00961875 0.0217284919 0.0217284919"/>
          <joint name="shoulder_lift"/>
          <geom name="upper_arm" fromto="0 0 0.1198 -0.24365 0 0.1198" size="0.046"/>
          <geom class="visual" fromto="-0.24365 0 0.0275 -0.24365 0 0.1198" size="0.038"/>

          <body name="forearm" pos="-0.24365 0 0" gravcomp="1">
            <inertial pos="-0.16325 0 0.0238" mass="1.26" diaginertia="0.00354375 0.0065468091 0.0065468091"/>
            <joint name="elbow" range="-180 180"/>
            <geom name="forearm" fromto="0 0 0.0275 -0.21325 0 0.0275" size="0.034"/>
            <geom class="visual" fromto="-0.21325 0 0.0275 -0.21325 0 0.11235" size="0.032"/>

            <body name="wrist_1" pos="-0.21325 0 0.11235" gravcomp="1">
              <inertial pos="0 -0.01 0" mass="0.8" diaginertia="0.0016106415 0.0016106415 0.00225"/>
              <joint name="wrist_1"/>
              <geom name="wrist_1" fromto="0 0.012 0 0 -0.035 0" size="0.036"/>

              <body name="wrist_2" pos="0 -0.08535 0" euler="90 0 0" gravcomp="1">
                <inertial pos="0 0.01 0" mass="0.8" diaginertia="0.001572174 0.001572174 0.00225"/>
                <joint name="wrist_2"/>
                <geom name="wrist_2" fromto="0 -0.012 0 0 0.044 0" size="0.036"/>

                <body name="wrist_3" pos="0 0.0819 0" euler="-90 0 0" gravcomp="1">
                  <inertial pos="0 0 -0.02" mass="0.35" diaginertia="0.0001362667 0.0001362667 0.0001792"/>
                  <joint name="wrist_3" limited="false" range="0 0"/>
                  <geom class="visual" fromto="0 0 -0.035 0 0 0" size="0.0315"/>
                  <site name="flange" size="0.002" group="4"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <!-- Plain motors: MJX and C MuJoCo disagree on a position servo once it saturates. -->
  <actuator>
    <motor name="shoulder_pan" joint="shoulder_pan" ctrlrange="-56 56"/>
    <motor name="shoulder_lift" joint="shoulder_lift" ctrlrange="-56 56"/>
    <motor name="elbow" joint="elbow" ctrlrange="-28 28"/>
    <motor name="wrist_1" joint="wrist_1" ctrlrange="-12 12"/>
    <motor name="wrist_2" joint="wrist_2" ctrlrange="-12 12"/>
    <motor name="wrist_3" joint="wrist_3" ctrlrange="-12 12"/>
  </actuator>
</mujoco>
