<!-- An invented seven-joint arm, written in the manner of MuJoCo Menagerie: a scene with a floor
     that includes the robot, which has meshes, default classes and position servos. -->
<mujoco model="seven scene">
  <include file="arm.xml"/>
  <worldbody>
    <light pos="0 0 2" dir="0 0 -1"/>
    <geom name="floor" type="plane" size="0 0 0.05"/>
  </worldbody>
</mujoco>
