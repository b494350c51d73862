# ray up cluster/gcp.yaml. Fill in REGISTRY, PROJECT_ID and BOOT_IMAGE first.
# BOOT_IMAGE needs Docker, gcloud and NVIDIA's driver 580 or later, as current Deep Learning VM
# images have. Let the account ray-autoscaler-sa-v1 read REGISTRY (roles/artifactregistry.reader).
cluster_name: dlvpm
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

docker:
  image: REGISTRY/dlvpm-dist
  container_name: ray
  run_options: ["--ulimit nofile=65536:65536"]

provider:
  type: gcp
  region: us-central1
  availability_zone: us-central1-a
  project_id: PROJECT_ID

auth:
  ssh_user: ubuntu

available_node_types:
  # The job's driver runs here, so this node is not a spot instance. With no CPUs, it gets no work.
  head:
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-8
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams: {diskSizeGb: 200, sourceImage: BOOT_IMAGE}
  gpu_spot:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8
      disks: *disk
      scheduling: &spot
        - preemptible: true
          onHostMaintenance: TERMINATE
      # Ray makes this account for the head. The workers need it to reach your bucket.
      serviceAccounts: &account
        - email: ray-autoscaler-sa-v1@PROJECT_ID.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
  cpu_spot:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8}
    node_config:
      machineType: n2-standard-8
      disks: *disk
      scheduling: *spot
      serviceAccounts: *account

head_node_type: head

# Each node logs in to Artifact Registry before it pulls the image. Change this for another one.
initialization_commands:
  - gcloud auth configure-docker --quiet $(echo REGISTRY | cut -d/ -f1)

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
