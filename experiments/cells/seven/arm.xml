<mujoco model="seven">
  <compiler angle="radian" meshdir="assets"/>
  <option integrator="implicitfast"/>

  <default>
    <default class="seven">
      <joint axis="0 0 1" range="-2.9 2.9" armature="0.1" damping="1"/>
      <position kp="2000" kv="200" inheritrange="1" forcerange="-120 120"/>
      <default class="bend">
        <joint axis="0 1 0" range="-2.1 2.1"/>
      </default>
      <default class="link">
        <geom type="mesh" material="grey"/>
      </default>
      <default class="housing">
        <geom type="cylinder" zaxis="0 1 0" material="teal" contype="0" conaffinity="0" group="2"/>
      </default>
    </default>
  </default>

  <asset>
    <material name="grey" rgba="0.68 0.68 0.66 1"/>
    <material name="teal" rgba="0.15 0.5 0.5 1"/>
    <mesh name="foot" file="link.obj" scale="0.09 0.09 0.15"/>
    <mesh name="thick" file="link.obj" scale="0.065 0.065 0.17"/>
    <mesh name="thin" file="link.obj" scale="0.055 0.055 0.16"/>
    <mesh name="wrist" file="link.obj" scale="0.045 0.045 0.06"/>
  </asset>

  <worldbody>
    <body name="link0" quat="0 0 0 1" childclass="seven">
      <geom class="link" mesh="foot" mass="4"/>
      <body name="link1" pos="0 0 0.15">
        <joint name="joint1"/>
        <geom class="link" mesh="thick" mass="3.5"/>
        <body name="link2" pos="0 0 0.19">
          <joint name="joint2" class="bend"/>
          <geom class="housing" size="0.062 0.066" mass="1.5"/>
          <geom class="link" mesh="thick" pos="0 0 0.03" mass="2"/>
          <body name="link3" pos="0 0 0.2">
            <joint name="joint3"/>
            <geom class="link" mesh="thin" mass="2.5"/>
            <body name="link4" pos="0 0 0.19">
              <joint name="joint4" class="bend"/>
              <geom class="housing" size="0.054 0.058" mass="1.2"/>
              <geom class="link" mesh="thin" pos="0 0 0.03" mass="1.3"/>
              <body name="link5" pos="0 0 0.19">
                <joint name="joint5" damping="0.5"/>
                <geom class="link" mesh="thin" mass="1.6"/>
                <body name="link6" pos="0 0 0.19">
                  <joint name="joint6" class="bend" damping="0.5"/>
                  <geom class="housing" size="0.046 0.05" mass="0.8"/>
                  <geom class="link" mesh="wrist" pos="0 0 0.02" mass="0.5"/>
                  <body name="link7" pos="0 0 0.08">
                    <joint name="joint7" damping="0.5" actuatorfrcrange="-20 20"/>
                    <geom type="cylinder" fromto="0 0 0 0 0 0.02" size="0.036" material="teal" mass="0.3"/>
                    <site name="attachment_site" pos="0 0 0.02"/>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <contact>
    <exclude body1="link0" body2="link1"/>
  </contact>

  <actuator>
    <position class="seven" joint="joint1"/>
    <position class="seven" joint="joint2"/>
    <position class="seven" joint="joint3" forcerange="-90 90"/>
    <position class="seven" joint="joint4" forcerange="-90 90"/>
    <position class="seven" joint="joint5" kp="500" kv="50" forcerange="-30 30"/>
    <position class="seven" joint="joint6" kp="500" kv="50" forcerange="-30 30"/>
    <position class="seven" joint="joint7" kp="500" kv="50"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0.44 0 1.48 0 1.22 0" ctrl="0 0.44 0 1.48 0 1.22 0"/>
  </keyframe>
</mujoco>
