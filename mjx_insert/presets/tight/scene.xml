<mujoco model="cell">
  <compiler angle="radian" inertiafromgeom="false"/>

  <option timestep="0.0005" tolerance="1e-14" cone="elliptic"/>

  <statistic extent="1" center="-0.3 -0.0215 0.272"/>

  <visual>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.45 0.45 0.45"/>
  </visual>

  <asset>
    <texture type="skybox" colorspace="auto" builtin="gradient" rgb1="1 1 1" rgb2="0.85 0.88 0.92" width="32" height="192"/>
    <material name="aluminium" specular="0.6" shininess="0.6" rgba="0.8 0.81 0.83 1"/>
    <material name="seal" rgba="0.1 0.1 0.11 1"/>
    <material name="housing" specular="0.3" rgba="0.47 0.49 0.52 1"/>
    <material name="cap" specular="0.3" rgba="0.49 0.68 0.82 1"/>
    <mesh name="stave" vertex="0.02025 -0.00117002 -0.001 0.02025 -0.00117002 0.028 0.02025 0.00117002 -0.001 0.02025 0.00117002 0.028 0.02225 -0.00117002 0.03 0.02225 0.00117002 0.03 0.03425 -0.00117002 -0.001 0.03425 -0.00117002 0.03 0.03425 0.00117002 -0.001 0.03425 0.00117002 0.03"/>
  </asset>

  <worldbody>
    <geom name="belt" size="0.24 0.15 0.015" pos="-0.6 -0.043 0.144" quat="0.707107 0 0 0.707107" type="box" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.24 0.27 0.28 1"/>
    <geom name="ground" size="0 0 1" type="plane" contype="0" conaffinity="0" rgba="0.9 0.91 0.93 1"/>
    <geom size="0.012 0.0645" pos="-0.47 -0.263 0.0645" type="cylinder" contype="0" conaffinity="0" rgba="0.7 0.72 0.75 1"/>
    <geom size="0.012 0.0645" pos="-0.73 -0.263 0.0645" type="cylinder" contype="0" conaffinity="0" rgba="0.7 0.72 0.75 1"/>
    <geom size="0.012 0.0645" pos="-0.47 0.177 0.0645" type="cylinder" contype="0" conaffinity="0" rgba="0.7 0.72 0.75 1"/>
    <geom size="0.012 0.0645" pos="-0.73 0.177 0.0645" type="cylinder" contype="0" conaffinity="0" rgba="0.7 0.72 0.75 1"/>
    <light castshadow="false" pos="0 0 3" diffuse="0.5 0.5 0.5" type="directional"/>
    <body name="base">
      <inertial pos="0 0 0.025" mass="4" diaginertia="0.00443 0.00443 0.0072"/>
      <geom size="0.075 0.01" pos="0 0 0.01" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="aluminium"/>
      <geom size="0.06 0.037" pos="0 0 0.057" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="aluminium"/>
      <geom size="0.061 0.003" pos="0 0 0.097" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="seal"/>
      <geom name="base" size="0.06 0.0575" pos="0 0 0.1175" quat="0 1 0 0" type="capsule" group="3" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001"/>
      <body name="shoulder" pos="0 0 0.1625" gravcomp="1">
        <inertial pos="0 -0.00193 -0.02561" mass="3.761" diaginertia="0.0102675 0.0102675 0.00666"/>
        <joint name="shoulder_pan" range="-6.28319 6.28319" armature="0.1"/>
        <geom size="0.06 0.06125" pos="0 0 -0.00125" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
        <geom size="0.057 0.007" pos="0 0 0.067" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="cap"/>
        <geom size="0.059 0.035" pos="0 -0.035 0" quat="0.707107 -0.707107 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
        <geom size="0.06 0.003" pos="0 -0.073 0" quat="0.707107 -0.707107 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="seal"/>
        <body name="upper_arm" quat="0.5 0.5 0.5 -0.5" gravcomp="1">
          <inertial pos="-0.2125 0 0.11336" mass="8.058" diaginertia="0.0151074 0.133886 0.133886"/>
          <joint name="shoulder_lift" range="-6.28319 6.28319" ref="-1.5708" armature="0.1"/>
          <geom size="0.06 0.061" pos="0 0 0.137" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
          <geom size="0.057 0.007" pos="0 0 0.205" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="cap"/>
          <geom size="0.054 0.04" pos="-0.04 0 0.138" quat="0.707107 0 0.707107 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
          <geom size="0.045 0.1325" pos="-0.2125 0 0.138" quat="0.707107 0 0.707107 0" type="cylinder" contype="0" conaffinity="0" group="2" material="aluminium"/>
          <geom size="0.054 0.04" pos="-0.385 0 0.138" quat="0.707107 0 0.707107 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
          <geom size="0.06 0.061" pos="-0.425 0 0.137" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
          <geom size="0.057 0.007" pos="-0.425 0 0.205" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="cap"/>
          <geom name="upper_arm" size="0.06 0.2125" pos="-0.2125 0 0.138" quat="0.707107 0 0.707107 0" type="capsule" group="3" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001"/>
          <body name="forearm" pos="-0.425 0 0" quat="0.707107 0 0 0.707107" gravcomp="1">
            <inertial pos="-0.2422 0 0.0265" mass="2.846" diaginertia="0.004095 0.0312094 0.0312094"/>
            <joint name="elbow" range="-3.14159 3.14159" ref="1.5708" armature="0.1"/>
            <geom size="0.06 0.003" pos="0 0 0.073" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="seal"/>
            <geom size="0.056 0.053" pos="0 0 0.017" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
            <geom size="0.042 0.0375" pos="-0.0375 0 0.007" quat="0.707107 0 0.707107 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
            <geom size="0.036 0.13" pos="-0.205 0 0.007" quat="0.707107 0 0.707107 0" type="cylinder" contype="0" conaffinity="0" group="2" material="aluminium"/>
            <geom size="0.039 0.0286" pos="-0.3636 0 0.007" quat="0.707107 0 0.707107 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
            <geom size="0.04 0.057" pos="-0.3922 0 0.017" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
            <geom size="0.038 0.006" pos="-0.3922 0 -0.046" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="cap"/>
            <geom name="forearm" size="0.045 0.1961" pos="-0.1961 0 0.007" quat="0.707107 0 0.707107 0" type="capsule" group="3" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001"/>
            <body name="wrist_1" pos="-0.3922 0 0.1333" quat="0.707107 0 0 -0.707107" gravcomp="1">
              <inertial pos="0 -0.01634 -0.0018" mass="1.37" diaginertia="0.0025599 0.0025599 0.0021942"/>
              <joint name="wrist_1" range="-6.28319 6.28319" ref="-1.5708" armature="0.1"/>
              <geom size="0.04 0.0025" pos="0 0 -0.0565" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="seal"/>
              <geom size="0.039 0.027" pos="0 0 -0.027" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
              <geom size="0.04 0.048" pos="0 -0.002 0" quat="0.707107 -0.707107 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
              <geom size="0.038 0.006" pos="0 0.052 0" quat="0.707107 -0.707107 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="cap"/>
              <geom name="wrist_1" size="0.045 0.0275" pos="0 -0.0125 0" quat="0.707107 -0.707107 0 0" type="capsule" group="3" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001"/>
              <body name="wrist_2" pos="0 -0.0997 0" quat="0.5 0.5 0.5 -0.5" gravcomp="1">
                <inertial pos="0 0.01634 -0.0018" mass="1.3" diaginertia="0.0025599 0.0025599 0.0021942"/>
                <joint name="wrist_2" range="-6.28319 6.28319" ref="-1.5708" armature="0.1"/>
                <geom size="0.04 0.0025" pos="0 0 -0.0475" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="seal"/>
                <geom size="0.039 0.0225" pos="0 0 -0.0225" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
                <geom size="0.04 0.048" pos="0 0.002 0" quat="0.707107 0.707107 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="housing"/>
                <geom size="0.038 0.006" pos="0 -0.052 0" quat="0.707107 0.707107 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="cap"/>
                <geom name="wrist_2" size="0.045 0.035" pos="0 0.02 0" quat="0.707107 0.707107 0 0" type="capsule" group="3" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001"/>
                <body name="wrist_3" pos="0 0.0996 0" quat="0.707107 -0.707107 0 0" gravcomp="1">
                  <inertial pos="0 0 -0.001159" mass="0.365" diaginertia="9.89041e-05 9.89041e-05 0.000132117"/>
                  <joint name="wrist_3" range="-6.28319 6.28319" armature="0.1"/>
                  <geom size="0.04 0.0025" pos="0 0 -0.0475" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="seal"/>
                  <geom size="0.038 0.019" pos="0 0 -0.026" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="aluminium"/>
                  <geom size="0.0315 0.0035" pos="0 0 -0.0035" quat="0 1 0 0" type="cylinder" contype="0" conaffinity="0" group="2" material="aluminium"/>
                  <site name="flange" size="0.002" group="4"/>
                  <body name="gripper" gravcomp="1">
                    <inertial pos="0 0 0.06" mass="0.9" diaginertia="0.0009 0.0009 0.0009"/>
                    <geom name="gripper" size="0.035 0.04" pos="0 0 0.04" type="cylinder" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.16 0.17 0.19 1"/>
                    <body name="bottle" pos="0 0 0.14" gravcomp="1">
                      <inertial pos="0 0 0" mass="0.1" diaginertia="0.00013 0.00013 2e-05"/>
                      <geom name="bottle" size="0.02 0.06" type="cylinder" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.93 0.6 0.16 1"/>
                      <site name="tip" size="0.002" pos="0 0 0.06" group="4"/>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
    <body name="socket" pos="-0.6 -0.133 0.17" gravcomp="1">
      <inertial pos="0 0 0" mass="1000000000" diaginertia="1000000000 1000000000 1000000000"/>
      <joint name="socket_x" type="slide" ref="-0.6" axis="1 0 0" limited="false"/>
      <joint name="socket_y" type="slide" ref="-0.133" axis="0 1 0" limited="false"/>
      <joint name="socket_z" type="slide" ref="0.17" limited="false"/>
      <geom name="socket_wall_0" quat="1 0 0 0" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_1" quat="0.999417 0 0 0.0341411" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_2" quat="0.997669 0 0 0.0682424" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_3" quat="0.994757 0 0 0.102264" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_4" quat="0.990686 0 0 0.136167" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_5" quat="0.98546 0 0 0.16991" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_6" quat="0.979084 0 0 0.203456" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_7" quat="0.971567 0 0 0.236764" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_8" quat="0.962917 0 0 0.269797" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_9" quat="0.953145 0 0 0.302515" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_10" quat="0.942261 0 0 0.33488" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_11" quat="0.930278 0 0 0.366854" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_12" quat="0.917211 0 0 0.398401" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_13" quat="0.903075 0 0 0.429483" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_14" quat="0.887885 0 0 0.460065" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_15" quat="0.87166 0 0 0.49011" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_16" quat="0.854419 0 0 0.519584" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_17" quat="0.836182 0 0 0.548452" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_18" quat="0.81697 0 0 0.57668" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_19" quat="0.796805 0 0 0.604236" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_20" quat="0.775711 0 0 0.631088" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_21" quat="0.753713 0 0 0.657204" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_22" quat="0.730836 0 0 0.682553" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_23" quat="0.707107 0 0 0.707107" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_24" quat="0.682553 0 0 0.730836" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_25" quat="0.657204 0 0 0.753713" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_26" quat="0.631088 0 0 0.775711" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_27" quat="0.604236 0 0 0.796805" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_28" quat="0.57668 0 0 0.81697" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_29" quat="0.548452 0 0 0.836182" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_30" quat="0.519584 0 0 0.854419" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_31" quat="0.49011 0 0 0.87166" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_32" quat="0.460065 0 0 0.887885" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_33" quat="0.429483 0 0 0.903075" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_34" quat="0.398401 0 0 0.917211" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_35" quat="0.366854 0 0 0.930278" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_36" quat="0.33488 0 0 0.942261" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_37" quat="0.302515 0 0 0.953145" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_38" quat="0.269797 0 0 0.962917" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_39" quat="0.236764 0 0 0.971567" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_40" quat="0.203456 0 0 0.979084" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_41" quat="0.16991 0 0 0.98546" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_42" quat="0.136167 0 0 0.990686" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_43" quat="0.102264 0 0 0.994757" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_44" quat="0.0682424 0 0 0.997669" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_45" quat="0.0341411 0 0 0.999417" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_46" quat="0 0 0 1" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_47" quat="-0.0341411 0 0 0.999417" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_48" quat="-0.0682424 0 0 0.997669" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_49" quat="-0.102264 0 0 0.994757" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_50" quat="-0.136167 0 0 0.990686" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_51" quat="-0.16991 0 0 0.98546" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_52" quat="-0.203456 0 0 0.979084" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_53" quat="-0.236764 0 0 0.971567" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_54" quat="-0.269797 0 0 0.962917" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_55" quat="-0.302515 0 0 0.953145" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_56" quat="-0.33488 0 0 0.942261" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_57" quat="-0.366854 0 0 0.930278" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_58" quat="-0.398401 0 0 0.917211" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_59" quat="-0.429483 0 0 0.903075" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_60" quat="-0.460065 0 0 0.887885" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_61" quat="-0.49011 0 0 0.87166" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_62" quat="-0.519584 0 0 0.854419" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_63" quat="-0.548452 0 0 0.836182" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_64" quat="-0.57668 0 0 0.81697" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_65" quat="-0.604236 0 0 0.796805" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_66" quat="-0.631088 0 0 0.775711" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_67" quat="-0.657204 0 0 0.753713" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_68" quat="-0.682553 0 0 0.730836" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_69" quat="-0.707107 0 0 0.707107" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_70" quat="-0.730836 0 0 0.682553" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_71" quat="-0.753713 0 0 0.657204" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_72" quat="-0.775711 0 0 0.631088" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_73" quat="-0.796805 0 0 0.604236" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_74" quat="-0.81697 0 0 0.57668" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_75" quat="-0.836182 0 0 0.548452" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_76" quat="-0.854419 0 0 0.519584" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_77" quat="-0.87166 0 0 0.49011" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_78" quat="-0.887885 0 0 0.460065" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_79" quat="-0.903075 0 0 0.429483" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_80" quat="-0.917211 0 0 0.398401" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_81" quat="-0.930278 0 0 0.366854" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_82" quat="-0.942261 0 0 0.33488" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_83" quat="-0.953145 0 0 0.302515" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_84" quat="-0.962917 0 0 0.269797" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_85" quat="-0.971567 0 0 0.236764" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_86" quat="-0.979084 0 0 0.203456" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_87" quat="-0.98546 0 0 0.16991" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_88" quat="-0.990686 0 0 0.136167" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_89" quat="-0.994757 0 0 0.102264" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_90" quat="-0.997669 0 0 0.0682424" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_wall_91" quat="-0.999417 0 0 0.0341411" type="mesh" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1" mesh="stave"/>
      <geom name="socket_floor" size="0.03425 0.005" pos="0 0 -0.006" type="cylinder" contype="0" friction="0.3" solref="0.004" solimp="0.95 0.99 0.0001" rgba="0.2 0.5 0.72 1"/>
      <site name="seat" size="0.002" group="4"/>
    </body>
  </worldbody>

  <actuator>
    <general name="shoulder_pan" joint="shoulder_pan" ctrlrange="-150 150"/>
    <general name="shoulder_lift" joint="shoulder_lift" ctrlrange="-150 150"/>
    <general name="elbow" joint="elbow" ctrlrange="-150 150"/>
    <general name="wrist_1" joint="wrist_1" ctrlrange="-28 28"/>
    <general name="wrist_2" joint="wrist_2" ctrlrange="-28 28"/>
    <general name="wrist_3" joint="wrist_3" ctrlrange="-28 28"/>
  </actuator>

  <sensor>
    <contact body1="socket" name="socket_contacts"/>
    <contact body1="socket" data="force" reduce="netforce" name="socket_force"/>
    <contact geom1="belt" name="belt_contacts"/>
    <contact subtree1="base" subtree2="base" name="self_contacts"/>
    <framepos objtype="site" objname="tip" name="tip_position"/>
    <framezaxis objtype="site" objname="tip" name="tip_axis"/>
    <framexaxis objtype="site" objname="tip" name="tip_heading"/>
    <framelinvel objtype="site" objname="tip" name="tip_velocity"/>
    <framelinvel objtype="site" objname="flange" name="flange_velocity"/>
  </sensor>

  <custom>
    <numeric name="speed_limit" size="6" data="3.14159 3.14159 3.14159 3.14159 3.14159 3.14159"/>
    <numeric name="payload_limit" size="1" data="5"/>
  </custom>
</mujoco>
