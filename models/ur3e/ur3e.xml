<!-- A UR3e from Universal Robots' published figures (see NOTICE).
     The world frame is the base frame that the teach pendant shows. -->
<mujoco model="ur3e">
  <compiler angle="degree" inertiafromgeom="false"/>

  <custom>
    <!-- MJCF has no attribute for these two: rad/s for each joint, and kg at the flange. -->
    <numeric name="speed_limit" data="3.14159265 3.14159265 3.14159265 6.28318531 6.28318531 6.28318531"/>
    <numeric name="payload_limit" data="3"/>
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
      <inertial pos="0 0 0.02" mass="2" diaginertia="0.00305 0.00305 0.005625"/>
      <geom fromto="0 0 0 0 0 0.016" size="0.064" material="aluminium"/>
      <geom fromto="0 0 0.016 0 0 0.088" size="0.046" material="aluminium"/>
      <geom fromto="0 0 0.088 0 0 0.093" size="0.047" material="seal"/>
      <geom name="base" class="collision" fromto="0 0 0.047 0 0 0.163" size="0.047"/>

      <body name="shoulder" pos="0 0 0.15185" gravcomp="1">
        <inertial pos="0 0 -0.02" mass="1.98" diaginertia="0.0080931667 0.0080931667 0.005625"/>
        <joint name="shoulder_pan"/>
        <geom fromto="0 0 -0.05885 0 0 0.046" size="0.046"/>
        <geom fromto="0 0 0.046 0 0 0.058" size="0.044" material="cap"/>
        <geom fromto="0 0 0 0 -0.057 0" size="0.045"/>
        <geom fromto="0 -0.057 0 0 -0.062 0" size="0.046" material="seal"/>

        <body name="upper_arm" euler="90 0 0" gravcomp="1">
          <inertial pos="-0.11355 0 0.1157" mass="3.4445" diaginertia="0.00961875 0.0217284919 0.0217284919"/>
          <joint name="shoulder_lift"/>
          <geom fromto="0 0 0.062 0 0 0.166" size="0.046"/>
          <geom fromto="0 0 0.166 0 0 0.178" size="0.044" material="cap"/>
          <geom fromto="0 0 0.12 -0.06 0 0.12" size="0.04"/>
          <geom fromto="-0.06 0 0.12 -0.19 0 0.12" size="0.034" material="aluminium"/>
          <geom fromto="-0.19 0 0.12 -0.24355 0 0.12" size="0.037"/>
          <geom fromto="-0.24355 0 0.074 -0.24355 0 0.16" size="0.039"/>
          <geom fromto="-0.24355 0 0.16 -0.24355 0 0.171" size="0.037" material="cap"/>
          <geom name="upper_arm" class="collision" fromto="0 0 0.12 -0.24355 0 0.12" size="0.046"/>

          <body name="forearm" pos="-0.24355 0 0" gravcomp="1">
            <inertial pos="-0.1632 0 0.0238" mass="1.437" diaginertia="0.00354375 0.0065445702 0.0065445702"/>
            <joint name="elbow" range="-180 180"/>
            <geom fromto="0 0 0.069 0 0 0.074" size="0.039" material="seal"/>
            <geom fromto="0 0 -0.006 0 0 0.069" size="0.038"/>
            <geom fromto="0 0 0.027 -0.052 0 0.027" size="0.031"/>
            <geom fromto="-0.052 0 0.027 -0.17 0 0.027" size="0.027" material="aluminium"/>
            <geom fromto="-0.17 0 0.027 -0.2132 0 0.027" size="0.03"/>
            <geom fromto="-0.2132 0 -0.008 -0.2132 0 0.083" size="0.032"/>
            <geom fromto="-0.2132 0 -0.018 -0.2132 0 -0.008" size="0.03" material="cap"/>
            <geom name="forearm" class="collision" fromto="0 0 0.027 -0.2132 0 0.027" size="0.036"/>

            <body name="wrist_1" pos="-0.2132 0 0.13105" gravcomp="1">
              <inertial pos="0 -0.01 0" mass="0.871" diaginertia="0.002085 0.002085 0.00225"/>
              <joint name="wrist_1"/>
              <geom fromto="0 0 -0.048 0 0 -0.044" size="0.032" material="seal"/>
              <geom fromto="0 0 -0.044 0 0 0" size="0.031"/>
              <geom fromto="0 0.037 0 0 -0.043 0" size="0.032"/>
              <geom fromto="0 0.047 0 0 0.037 0" size="0.03" material="cap"/>
              <geom name="wrist_1" class="collision" fromto="0 0.012 0 0 -0.035 0" size="0.036"/>

              <body name="wrist_2" pos="0 -0.08535 0" euler="90 0 0" gravcomp="1">
                <inertial pos="0 0.01 0" mass="0.805" diaginertia="0.002085 0.002085 0.00225"/>
                <joint name="wrist_2"/>
                <geom fromto="0 0 -0.04235 0 0 -0.038" size="0.032" material="seal"/>
                <geom fromto="0 0 -0.038 0 0 0" size="0.031"/>
                <geom fromto="0 -0.037 0 0 0.043 0" size="0.032"/>
                <geom fromto="0 -0.047 0 0 -0.037 0" size="0.03" material="cap"/>
                <geom name="wrist_2" class="collision" fromto="0 -0.012 0 0 0.054 0" size="0.036"/>

                <body name="wrist_3" pos="0 0.0921 0" euler="-90 0 0" gravcomp="1">
                  <inertial pos="0 0 -0.02" mass="0.261" diaginertia="0.0001362667 0.0001362667 0.0001792"/>
                  <joint name="wrist_3" limited="false" range="0 0"/>
                  <geom fromto="0 0 -0.0491 0 0 -0.045" size="0.032" material="seal"/>
                  <geom fromto="0 0 -0.045 0 0 0" size="0.0315" material="aluminium"/>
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
    <motor name="shoulder_pan" joint="shoulder_pan" ctrlrange="-54 54"/>
    <motor name="shoulder_lift" joint="shoulder_lift" ctrlrange="-54 54"/>
    <motor name="elbow" joint="elbow" ctrlrange="-28 28"/>
    <motor name="wrist_1" joint="wrist_1" ctrlrange="-9 9"/>
    <motor name="wrist_2" joint="wrist_2" ctrlrange="-9 9"/>
    <motor name="wrist_3" joint="wrist_3" ctrlrange="-9 9"/>
  </actuator>
</mujoco>
