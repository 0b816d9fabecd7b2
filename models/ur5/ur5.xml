<!-- A UR5 (CB3) from Universal Robots' published figures (see NOTICE).
     The world frame is the base frame that the teach pendant shows. -->
<mujoco model="ur5">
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
      <geom fromto="0 0 0 0 0 0.018" size="0.0745" material="aluminium"/>
      <geom fromto="0 0 0.018 0 0 0.024" size="0.061" material="seal"/>
      <geom name="base" class="collision" fromto="0 0 0.06 0 0 0.1" size="0.06"/>

      <body name="shoulder" pos="0 0 0.089159" gravcomp="1">
        <inertial pos="0 -0.00193 -0.02561" mass="3.7" diaginertia="0.0149723583 0.0149723583 0.01040625"/>
        <joint name="shoulder_pan"/>
        <geom fromto="0 0 -0.065 0 0 0.058" size="0.06"/>
        <geom fromto="0 0 0.058 0 0 0.07" size="0.057" material="cap"/>
        <geom fromto="0 0 0 0 -0.068 0" size="0.059"/>
        <geom fromto="0 -0.068 0 0 -0.074 0" size="0.06" material="seal"/>

        <body name="upper_arm" euler="90 0 0" gravcomp="1">
          <inertial pos="-0.2125 0 0.11336" mass="8.393" diaginertia="0.0151074 0.133885835 0.133885835"/>
          <joint name="shoulder_lift"/>
          <geom fromto="0 0 0.074 0 0 0.194" size="0.06"/>
          <geom fromto="0 0 0.194 0 0 0.206" size="0.057" material="cap"/>
          <geom fromto="0 0 0.13585 -0.08 0 0.13585" size="0.054"/>
          <geom fromto="-0.08 0 0.13585 -0.345 0 0.13585" size="0.043" material="aluminium"/>
          <geom fromto="-0.345 0 0.13585 -0.425 0 0.13585" size="0.054"/>
          <geom fromto="-0.425 0 0.074 -0.425 0 0.194" size="0.06"/>
          <geom fromto="-0.425 0 0.194 -0.425 0 0.206" size="0.057" material="cap"/>
          <geom name="upper_arm" class="collision" fromto="0 0 0.13585 -0.425 0 0.13585" size="0.06"/>

          <body name="forearm" pos="-0.425 0 0" gravcomp="1">
            <inertial pos="-0.24225 0 0.0265" mass="2.33" diaginertia="0.004095 0.0312168035 0.0312168035"/>
            <joint name="elbow" range="-180 180"/>
            <geom fromto="0 0 0.068 0 0 0.074" size="0.06" material="seal"/>
            <geom fromto="0 0 -0.027 0 0 0.068" size="0.056"/>
            <geom fromto="0 0 0.0165 -0.075 0 0.0165" size="0.042"/>
            <geom fromto="-0.075 0 0.0165 -0.335 0 0.0165" size="0.036" material="aluminium"/>
            <geom fromto="-0.335 0 0.0165 -0.39225 0 0.0165" size="0.038"/>
            <geom fromto="-0.39225 0 -0.03 -0.39225 0 0.06" size="0.039"/>
            <geom fromto="-0.39225 0 -0.04 -0.39225 0 -0.03" size="0.037" material="cap"/>
            <geom name="forearm" class="collision" fromto="0 0 0.0165 -0.39225 0 0.0165" size="0.04"/>

            <body name="wrist_1" pos="-0.39225 0 0.10915" gravcomp="1">
              <inertial pos="0 -0.01634 -0.0018" mass="1.219" diaginertia="0.0020138896 0.0020138896 0.0021942"/>
              <joint name="wrist_1"/>
              <geom fromto="0 0 -0.049 0 0 -0.044" size="0.039" material="seal"/>
              <geom fromto="0 0 -0.044 0 0 0" size="0.038"/>
              <geom fromto="0 0.045 0 0 -0.047 0" size="0.039"/>
              <geom fromto="0 0.055 0 0 0.045 0" size="0.037" material="cap"/>
              <geom name="wrist_1" class="collision" fromto="0 0.015 0 0 -0.035 0" size="0.045"/>

              <body name="wrist_2" pos="0 -0.09465 0" euler="90 0 0" gravcomp="1">
                <inertial pos="0 0.01634 -0.0018" mass="1.219" diaginertia="0.0018310396 0.0018310396 0.0021942"/>
                <joint name="wrist_2"/>
                <geom fromto="0 0 -0.048 0 0 -0.043" size="0.039" material="seal"/>
                <geom fromto="0 0 -0.043 0 0 0" size="0.038"/>
                <geom fromto="0 -0.045 0 0 0.047 0" size="0.039"/>
                <geom fromto="0 -0.055 0 0 -0.045 0" size="0.037" material="cap"/>
                <geom name="wrist_2" class="collision" fromto="0 -0.015 0 0 0.04 0" size="0.045"/>

                <body name="wrist_3" pos="0 0.0823 0" euler="-90 0 0" gravcomp="1">
                  <inertial pos="0 0 -0.001159" mass="0.1879" diaginertia="8.062475833e-5 8.062475833e-5 1.321171875e-4"/>
                  <joint name="wrist_3"/>
                  <geom fromto="0 0 -0.035 0 0 -0.03" size="0.039" material="seal"/>
                  <geom fromto="0 0 -0.03 0 0 -0.007" size="0.0375" material="aluminium"/>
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
