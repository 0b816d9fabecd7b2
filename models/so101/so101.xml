<!-- An SO-101 follower arm from The Robot Studio's published figures (see NOTICE).
     Each joint's zero is the middle of its range. It has no shapes: it is for `actuator fit`. -->
<mujoco model="so101">
  <compiler angle="radian" eulerseq="XYZ"/>

  <default>
    <joint axis="0 0 1" armature="0.028" damping="0.6" frictionloss="0.052"
      actuatorfrcrange="-3.35 3.35"/>
  </default>

  <worldbody>
    <body name="base">
      <inertial pos="0.0137179 -5.19711e-05 0.0334843" mass="0.147"
        fullinertia="0.000114686 0.000136117 0.000130364 -4.59787e-07 4.97151e-06 9.75275e-08"/>

      <body name="shoulder" pos="0.0388353 0 0.0624" euler="3.14159 0 -3.14159">
        <inertial pos="-0.0307604 -1.66727e-05 -0.0252713" mass="0.100006"
          fullinertia="8.3759e-05 8.10403e-05 2.39783e-05 7.55525e-08 -1.16342e-06 1.54663e-07"/>
        <joint name="shoulder_pan" range="-1.91986 1.91986"/>

        <body name="upper_arm" pos="-0.0303992 -0.0182778 -0.0542" euler="-1.5708 -1.5708 0">
          <inertial pos="-0.0898471 -0.00838224 0.0184089" mass="0.103"
            fullinertia="4.08002e-05 0.000147318 0.000142487 -1.97819e-05 -4.03016e-08 8.97326e-09"/>
          <joint name="shoulder_lift" range="-1.74533 1.74533"/>

          <body name="lower_arm" pos="-0.11257 -0.028 0" euler="0 0 1.5708">
            <inertial pos="-0.0980701 0.00324376 0.0182831" mass="0.104"
              fullinertia="2.87438e-05 0.000159844 0.00014529 7.41152e-06 1.26409e-06 -4.90188e-08"/>
            <joint name="elbow_flex" range="-1.69 1.69"/>

            <body name="wrist" pos="-0.1349 0.0052 0" euler="0 0 -1.5708">
              <inertial pos="-0.000103312 -0.0386143 0.0281156" mass="0.079"
                fullinertia="3.68263e-05 2.5391e-05 2.1e-05 1.7893e-08 -5.28128e-08 3.6412e-06"/>
              <joint name="wrist_flex" range="-1.65806 1.65806"/>

              <body name="gripper" pos="0 -0.0611 0.0181" euler="1.5708 0.0486795 3.14159">
                <inertial pos="0.000213627 0.000245138 -0.025187" mass="0.087"
                  fullinertia="2.75087e-05 4.33657e-05 3.45059e-05 -3.35241e-07 -5.7352e-06 -5.17847e-08"/>
                <joint name="wrist_roll" range="-2.74385 2.84121"/>
                <!-- The tool point. Its z axis points out of the gripper. -->
                <site name="flange" pos="-0.0079 -0.000218121 -0.0981274" quat="0 0 1 0"/>

                <!-- The moving jaw, fixed at an angle of zero. -->
                <body name="jaw" pos="0.0202 0.0188 -0.0234" euler="1.5708 0 0">
                  <inertial pos="-0.00157495 -0.0300244 0.0192755" mass="0.012"
                    fullinertia="6.61427e-06 1.89032e-06 5.28738e-06 -3.19807e-07 -5.90717e-09 -1.09945e-07"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
