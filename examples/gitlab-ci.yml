# Copy this to .gitlab-ci.yml in a kernel repository. See docs/guides/ci.md.
variables:
  SERIES:
    description: A Message-ID, or a lore or Patchwork URL
    value: ""
    expand: false # a Message-ID may hold a $

.lab:
  image: debian:bookworm
  before_script:
    - apt-get update -q
    - >-
      apt-get install -qy --no-install-recommends bc bison bubblewrap busybox-static
      ca-certificates ccache cpio flex gcc git libc6-dev libelf-dev libssl-dev lz4 make perl
      python3-venv qemu-system-x86 sparse xz-utils
    - python3 -m venv /opt/lab
    - /opt/lab/bin/pip install -- "${KPATCH_LAB_SOURCE:?must be a path or a git+https URL}"

.build:
  extends: .lab
  # A runner whose containers may create user namespaces and mount /proc, as bubblewrap does.
  tags: [privileged]
  timeout: 3 hours
  variables:
    GIT_DEPTH: "0" # for base-commit: and Fixes: tags

# It runs for each push to the default branch, and never beside a series.
base:
  extends: .build
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  cache:
    key: kpatch-lab-x86_64
    paths: [base.zip]
  script:
    - test ! -e base.zip || /opt/lab/bin/kpatch-lab cache --import base.zip
    - /opt/lab/bin/kpatch-lab cache --export base.zip --tree . --base HEAD

gate:
  extends: .build
  rules:
    - if: $SERIES
  cache:
    key: kpatch-lab-x86_64
    paths: [base.zip]
    policy: pull
  script:
    - test ! -e base.zip || /opt/lab/bin/kpatch-lab cache --import base.zip
    - mkdir -p result
    - /opt/lab/bin/kpatch-lab gate --tree . --out result --format junit -- "$SERIES" >result/junit.xml
  artifacts:
    when: always
    paths: [result]
    reports:
      junit: result/junit.xml

post:
  extends: .lab
  needs: [gate]
  rules:
    - if: $SERIES && $PATCHWORK_URL
      when: always
  # Limit KPATCH_LAB_PATCHWORK_TOKEN to this environment, so that the gate's job never has it.
  environment: patchwork
  variables:
    GIT_STRATEGY: none
  script:
    - /opt/lab/bin/kpatch-lab report result --post-patchwork "$PATCHWORK_URL" --link "$CI_PIPELINE_URL"
