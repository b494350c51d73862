# ray up cluster/aws.yaml. Fill in REGISTRY, AMI_ID, HEAD_PROFILE and WORKER_PROFILE first.
# AMI_ID needs Docker, the AWS CLI and NVIDIA's driver 580 or later, as current Deep Learning Base
# GPU images have. Both profiles' roles must read and write your bucket and pull from REGISTRY.
# The head's also needs aws-head-policy.json, to start workers and pass them their role.
cluster_name: dlvpm
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

docker:
  image: REGISTRY/dlvpm-dist
  container_name: ray
  run_options: ["--ulimit nofile=65536:65536"]

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

available_node_types:
  # The job's driver runs here, so this node is not a spot instance. With no CPUs, it gets no work.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: AMI_ID
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, Encrypted: true}
      IamInstanceProfile: {Name: HEAD_PROFILE}
  cpu_spot:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: AMI_ID
      BlockDeviceMappings: *disk
      IamInstanceProfile: {Name: WORKER_PROFILE}
      InstanceMarketOptions: {MarketType: spot}
  gpu_spot:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: AMI_ID
      BlockDeviceMappings: *disk
      IamInstanceProfile: {Name: WORKER_PROFILE}
      InstanceMarketOptions: {MarketType: spot}

head_node_type: head

# Each node logs in to ECR before it pulls the image. Change this for another registry.
initialization_commands:
  - >-
    aws ecr get-login-password --region $(echo REGISTRY | cut -d. -f4) |
    docker login --username AWS --password-stdin $(echo REGISTRY | cut -d/ -f1)

# Everything is in the image.
setup_commands: []
head_setup_commands: []

# The dashboard stays on the head's loopback. `ray dashboard` reaches it through SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
