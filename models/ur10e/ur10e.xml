<!-- A UR10e from Universal Robots' published figures (see NOTICE).
     The world frame is the base frame that the teach pendant shows. -->
<mujoco model="ur10e">
  <compiler angle="degree" inertiafromgeom="false"/>

  <custom>
    <!-- MJCF has no attribute for these two: rad/s for each joint, and kg at the flange. -->
    <numeric name="speed_limit" data="2.09439510 2.09439510 3.14159265 3.14159265 3.14159265 3.14159265"/>
    <numeric name="payload_limit" data="12.5"/>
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

  <!-- The published inertia tensors are rotated into each body's frame. -->
  <worldbody>
    <body name="base" childclass="visual">
      <inertial pos="0 0 0.02" mass="4" diaginertia="0.0061063 0.0061063 0.01125"/>
      <geom fromto="0 0 0 0 0 0.022" size="0.095" material="aluminium"/>
      <geom fromto="0 0 0.022 0 0 0.092" size="0.076" material="aluminium"/>
      <geom fromto="0 0 0.092 0 0 0.099" size="0.077" material="seal"/>
      <geom name="base" class="collision" fromto="0 0 0.078 0 0 0.196" size="0.078"/>

      <body name="shoulder" pos="0 0 0.1807" gravcomp="1">
        <inertial pos="0.021 -0.027 0" mass="7.369" fullinertia="0.03408 0.02156 0.03529 0.00425 0.00002 -0.00008"/>
        <joint name="shoulder_pan"/>
        <geom fromto="0 0 -0.0817 0 0 0.076" size="0.076"/>
        <geom fromto="0 0 0.076 0 0 0.093" size="0.072" material="cap"/>
        <geom fromto="0 0 0 0 -0.088 0" size="0.075"/>
        <geom fromto="0 -0.088 0 0 -0.095 0" size="0.076" material="seal"/>

        <body name="upper_arm" euler="90 0 0" gravcomp="1">
          <inertial pos="-0.2327 0 0.158" mass="13.051" fullinertia="0.02814 0.77068 0.76943 0.00005 -0.01561 0.00002"/>
          <joint name="shoulder_lift"/>
          <geom fromto="0 0 0.095 0 0 0.252" size="0.076"/>
          <geom fromto="0 0 0.252 0 0 0.269" size="0.072" material="cap"/>
          <geom fromto="0 0 0.1762 -0.105 0 0.1762" size="0.065"/>
          <geom fromto="-0.105 0 0.1762 -0.525 0 0.1762" size="0.055" material="aluminium"/>
          <geom fromto="-0.525 0 0.1762 -0.6127 0 0.1762" size="0.058"/>
          <geom fromto="-0.6127 0 0.11 -0.6127 0 0.237" size="0.06"/>
          <geom fromto="-0.6127 0 0.237 -0.6127 0 0.251" size="0.057" material="cap"/>
          <geom name="upper_arm" class="collision" fromto="0 0 0.1762 -0.6127 0 0.1762" size="0.076"/>

          <body name="forearm" pos="-0.6127 0 0" gravcomp="1">
            <inertial pos="-0.33155 0 0.068" mass="3.989" fullinertia="0.01014 0.30928 0.30646 0.00008 0.00916 0"/>
            <joint name="elbow" range="-180 180"/>
            <geom fromto="0 0 0.104 0 0 0.11" size="0.06" material="seal"/>
            <geom fromto="0 0 -0.012 0 0 0.104" size="0.058"/>
            <geom fromto="0 0 0.0393 -0.085 0 0.0393" size="0.049"/>
            <geom fromto="-0.085 0 0.0393 -0.505 0 0.0393" size="0.043" material="aluminium"/>
            <geom fromto="-0.505 0 0.0393 -0.57155 0 0.0393" size="0.045"/>
            <geom fromto="-0.57155 0 -0.012 -0.57155 0 0.112" size="0.046"/>
            <geom fromto="-0.57155 0 -0.025 -0.57155 0 -0.012" size="0.044" material="cap"/>
            <geom name="forearm" class="collision" fromto="0 0 0.0393 -0.57155 0 0.0393" size="0.054"/>

            <body name="wrist_1" pos="-0.57155 0 0.17415" gravcomp="1">
              <inertial pos="0 -0.018 0.007" mass="2.1" fullinertia="0.00296 0.00258 0.00222 0 -0.00001 0.00024"/>
              <joint name="wrist_1"/>
              <geom fromto="0 0 -0.06215 0 0 -0.057" size="0.046" material="seal"/>
              <geom fromto="0 0 -0.057 0 0 0" size="0.045"/>
              <geom fromto="0 0.052 0 0 -0.06 0" size="0.046"/>
              <geom fromto="0 0.065 0 0 0.052 0" size="0.044" material="cap"/>
              <geom name="wrist_1" class="collision" fromto="0 0.016 0 0 -0.05 0" size="0.051"/>

              <body name="wrist_2" pos="0 -0.11985 0" euler="90 0 0" gravcomp="1">
                <inertial pos="0 0.018 -0.007" mass="1.98" fullinertia="0.00296 0.00258 0.00222 0 0.00001 0.00024"/>
                <joint name="wrist_2"/>
                <geom fromto="0 0 -0.05985 0 0 -0.055" size="0.046" material="seal"/>
                <geom fromto="0 0 -0.055 0 0 0" size="0.045"/>
                <geom fromto="0 -0.052 0 0 0.06 0" size="0.046"/>
                <geom fromto="0 -0.065 0 0 -0.052 0" size="0.044" material="cap"/>
                <geom name="wrist_2" class="collision" fromto="0 -0.016 0 0 0.065 0" size="0.051"/>

                <body name="wrist_3" pos="0 0.11655 0" euler="-90 0 0" gravcomp="1">
                  <inertial pos="0 0 -0.026" mass="0.615" diaginertia="0.0004 0.00041 0.00034"/>
                  <joint name="wrist_3"/>
                  <geom fromto="0 0 -0.05655 0 0 -0.051" size="0.046" material="seal"/>
                  <geom fromto="0 0 -0.051 0 0 -0.007" size="0.045" material="aluminium"/>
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
    <motor name="shoulder_pan" joint="shoulder_pan" ctrlrange="-330 330"/>
    <motor name="shoulder_lift" joint="shoulder_lift" ctrlrange="-330 330"/>
    <motor name="elbow" joint="elbow" ctrlrange="-150 150"/>
    <motor name="wrist_1" joint="wrist_1" ctrlrange="-54 54"/>
    <motor name="wrist_2" joint="wrist_2" ctrlrange="-54 54"/>
    <motor name="wrist_3" joint="wrist_3" ctrlrange="-54 54"/>
  </actuator>
</mujoco>
