<!-- A UR5e from Universal Robots' published figures (see NOTICE).
     The world frame is the base frame that the teach pendant shows. -->
<mujoco model="ur5e">
  <compiler angle="degree" inertiafromgeom="false"/>

  <custom>
    <!-- MJCF has no attribute for these two: rad/s for each joint, and kg at the flange. -->
    <numeric name="speed_limit" data="3.14159265 3.14159265 3.14159265 3.14159265 3.14159265 3.14159265"/>
    <numeric name="payload_limit" data="5"/>
  </custom>

  <asset>
    <material name="aluminium" rgba="0.8 0.81 0.83 1" specular="0.6" shininess="0.6"/>
    <material name="housing" rgba="0.47 0.49 0.52 1" specular="0.3"/>
    <material name="cap" rgba="0.49 0.68 0.82 1" specular="0.3"/>
    <material name="seal" rgba="0.1 0.1 0.11 1"/>
  </asset>

  <default>
    <joint axis="0 0 1" range="-360 360"/>
    <default class="visual">
      <geom type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
    </default>
    <!-- Capsules only: their distances have a closed form, which the training loss uses. -->
    <default class="collision">
      <geom type="capsule" group="3"/>
    </default>
  </default>

  <worldbody>
    <body name="base" childclass="visual">
      <inertial pos="0 0 0.025" mass="4" diaginertia="0.00443 0.00443 0.0072"/>
      <geom fromto="0 0 0 0 0 0.02" size="0.075" material="aluminium"/>
      <geom fromto="0 0 0.02 0 0 0.094" size="0.06" material="aluminium"/>
      <geom fromto="0 0 0.094 0 0 0.1" size="0.061" material="seal"/>
      <geom name="base" class="collision" fromto="0 0 0.06 0 0 0.175" size="0.06"/>

      <body name="shoulder" pos="0 0 0.1625" gravcomp="1">
        <inertial pos="0 -0.00193 -0.02561" mass="3.761" diaginertia="0.0102675 0.0102675 0.00666"/>
        <joint name="shoulder_pan"/>
        <geom fromto="0 0 -0.0625 0 0 0.06" size="0.06"/>
        <geom fromto="0 0 0.06 0 0 0.074" size="0.057" material="cap"/>
        <geom fromto="0 0 0 0 -0.07 0" size="0.059"/>
        <geom fromto="0 -0.07 0 0 -0.076 0" size="0.06" material="seal"/>

        <body name="upper_arm" euler="90 0 0" gravcomp="1">
          <inertial pos="-0.2125 0 0.11336" mass="8.058" diaginertia="0.0151074 0.133885835 0.133885835"/>
          <joint name="shoulder_lift"/>
          <geom fromto="0 0 0.076 0 0 0.198" size="0.06"/>
          <geom fromto="0 0 0.198 0 0 0.212" size="0.057" material="cap"/>
          <geom fromto="0 0 0.138 -0.08 0 0.138" size="0.054"/>
          <geom fromto="-0.08 0 0.138 -0.345 0 0.138" size="0.045" material="aluminium"/>
          <geom fromto="-0.345 0 0.138 -0.425 0 0.138" size="0.054"/>
          <geom fromto="-0.425 0 0.076 -0.425 0 0.198" size="0.06"/>
          <geom fromto="-0.425 0 0.198 -0.425 0 0.212" size="0.057" material="cap"/>
          <geom name="upper_arm" class="collision" fromto="0 0 0.138 -0.425 0 0.138" size="0.06"/>

          <body name="forearm" pos="-0.425 0 0" gravcomp="1">
            <inertial pos="-0.2422 0 0.0265" mass="2.846" diaginertia="0.004095 0.0312093676 0.0312093676"/>
            <joint name="elbow" range="-180 180"/>
            <geom fromto="0 0 0.07 0 0 0.076" size="0.06" material="seal"/>
            <geom fromto="0 0 -0.036 0 0 0.07" size="0.056"/>
            <geom fromto="0 0 0.007 -0.075 0 0.007" size="0.042"/>
            <geom fromto="-0.075 0 0.007 -0.335 0 0.007" size="0.036" material="aluminium"/>
            <geom fromto="-0.335 0 0.007 -0.3922 0 0.007" size="0.039"/>
            <geom fromto="-0.3922 0 -0.04 -0.3922 0 0.074" size="0.04"/>
            <geom fromto="-0.3922 0 -0.052 -0.3922 0 -0.04" size="0.038" material="cap"/>
            <geom name="forearm" class="collision" fromto="0 0 0.007 -0.3922 0 0.007" size="0.045"/>

            <body name="wrist_1" pos="-0.3922 0 0.1333" gravcomp="1">
              <inertial pos="0 -0.01634 -0.0018" mass="1.37" diaginertia="0.0025599 0.0025599 0.0021942"/>
              <joint name="wrist_1"/>
              <geom fromto="0 0 -0.059 0 0 -0.054" size="0.04" material="seal"/>
              <geom fromto="0 0 -0.054 0 0 0" size="0.039"/>
              <geom fromto="0 0.046 0 0 -0.05 0" size="0.04"/>
              <geom fromto="0 0.058 0 0 0.046 0" size="0.038" material="cap"/>
              <geom name="wrist_1" class="collision" fromto="0 0.015 0 0 -0.04 0" size="0.045"/>

              <body name="wrist_2" pos="0 -0.0997 0" euler="90 0 0" gravcomp="1">
                <inertial pos="0 0.01634 -0.0018" mass="1.3" diaginertia="0.0025599 0.0025599 0.0021942"/>
                <joint name="wrist_2"/>
                <geom fromto="0 0 -0.05 0 0 -0.045" size="0.04" material="seal"/>
                <geom fromto="0 0 -0.045 0 0 0" size="0.039"/>
                <geom fromto="0 -0.046 0 0 0.05 0" size="0.04"/>
                <geom fromto="0 -0.058 0 0 -0.046 0" size="0.038" material="cap"/>
                <geom name="wrist_2" class="collision" fromto="0 -0.015 0 0 0.055 0" size="0.045"/>

                <body name="wrist_3" pos="0 0.0996 0" euler="-90 0 0" gravcomp="1">
                  <inertial pos="0 0 -0.001159" mass="0.365" diaginertia="9.890414e-5 9.890414e-5 1.3211719e-4"/>
                  <joint name="wrist_3"/>
                  <geom fromto="0 0 -0.05 0 0 -0.045" size="0.04" material="seal"/>
                  <geom fromto="0 0 -0.045 0 0 -0.007" size="0.038" material="aluminium"/>
                  <geom fromto="0 0 -0.007 0 0 0" size="0.0315" material="aluminium"/>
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
    <motor name="shoulder_pan" joint="shoulder_pan" ctrlrange="-150 150"/>
    <motor name="shoulder_lift" joint="shoulder_lift" ctrlrange="-150 150"/>
    <motor name="elbow" joint="elbow" ctrlrange="-150 150"/>
    <motor name="wrist_1" joint="wrist_1" ctrlrange="-28 28"/>
    <motor name="wrist_2" joint="wrist_2" ctrlrange="-28 28"/>
    <motor name="wrist_3" joint="wrist_3" ctrlrange="-28 28"/>
  </actuator>
</mujoco>
