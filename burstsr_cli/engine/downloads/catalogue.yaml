# What `burstsr download` offers. catalogue.py says what each key means.

zurich:
  about: Zurich RAW to RGB, the Canon photos (Ignatov et al.)
  licence: see its authors' terms
  megabytes: 5500
  sources:
    - url: https://drive.google.com/uc?id=12L0LYhG78zQBLkIDyFNE5J6fIH02NUgz
  layout:
    - keep: ["*/canon/*.jpg"]

synburst-val:
  about: SyntheticBurstVal, NTIRE 2021 (Bhat et al.)
  licence: &bhat non-commercial
  megabytes: 240
  estimated: true
  sources:
    - url: https://drive.google.com/uc?id=1DHu3-_tGSc_8Wwwu6sHFaPtmd9ymd0rZ
  layout:
    - &frames {keep: ["*/im_raw_*.png"], into: bursts, published: 4200}
    - &truth {keep: ["*/im_rgb.png", "*/meta_info.pkl"], into: gt, optional: true}

synburst-test:
  about: Challenge test set, NTIRE 2021 (Bhat et al.)
  licence: *bhat
  megabytes: 120
  estimated: true
  hint: Its archive was named track1_test_set.zip.
  layout:
    - {<<: *frames, published: 7000}

synburst-val-2022:
  about: Challenge validation set, NTIRE 2022 (Bhat et al.)
  licence: *bhat
  megabytes: 570
  estimated: true
  hint: Its archive was named synburst_val_2022.zip.
  layout:
    - {<<: *frames, published: 1400}
    - *truth

synburst-test-2022:
  about: Challenge test set, NTIRE 2022 (Bhat et al.)
  licence: *bhat
  megabytes: 160
  estimated: true
  hint: Its archive was named synburst_test_2022.zip.
  layout:
    - {<<: *frames, published: 1288}

burstsr-train:
  about: BurstSR training crops (Bhat et al.)
  licence: *bhat
  megabytes: 9700
  estimated: true
  sources:
    - url: &burstsr https://drive.google.com/drive/folders/1A8FytFrYP-y7pZZhfFxVRzEPwcKl-Cp7
      files: train*.zip
  hint: Its archives are named train_00.zip to train_08.zip.
  not_under: [val, test]
  layout:
    - &phone {keep: ["*/samsung_??/im_raw.png"]}
    - &phone_records {keep: ["*/samsung_??/meta_info.pkl"]}
    - &dslr {keep: ["*/canon/im_raw.png", "*/canon/meta_info.pkl"]}

burstsr-val:
  about: BurstSR validation crops (Bhat et al.)
  licence: *bhat
  megabytes: 1600
  estimated: true
  sources:
    - url: *burstsr
      files: val*.zip
  hint: Its archive is named val.zip.
  not_under: [train, "train_??", test]
  layout: [{<<: *phone, published: 12348}, *phone_records, *dslr]

burstsr-test:
  about: BurstSR test crops, NTIRE 2021 (Bhat et al.)
  licence: *bhat
  megabytes: 280
  estimated: true
  hint: Its archive was named track2_test_set.zip.
  not_under: [train, "train_??", val]
  layout: [{<<: *phone, published: 8946}, *phone_records]

realworld-test-2022:
  about: Real-world test set, NTIRE 2022 (Bhat et al.)
  licence: *bhat
  megabytes: 20
  estimated: true
  hint: Its archive was named realworld_test_2022.zip.
  layout:
    - {<<: *frames, published: 280}

pwcnet:
  about: PWC-Net weights, for the official AlignedPSNR (Sun et al.)
  licence: non-commercial
  megabytes: 38
  section: checkpoints
  sources:
    - url: https://drive.google.com/uc?id=1s11Ud1UMipk2AbZZAypLPRpnXOS9Y1KO
  hint: The file is named pwcnet-network-default.pth.
  weights: {tensors: 126, first: moduleExtractor.moduleOne.0.weight, shape: [16, 3, 3, 3]}

gehler:
  about: Gehler-Shi colour checker set, with FC4's folds and charts
  licence: see its authors' terms; folds and charts MIT
  megabytes: 4200
  sources:
    - url: https://www.cs.sfu.ca/~colour/data2/shi_gehler/png_canon1d.zip
    - url: https://www.cs.sfu.ca/~colour/data2/shi_gehler/png_canon5d_1.zip
    - url: https://www.cs.sfu.ca/~colour/data2/shi_gehler/png_canon5d_2.zip
    - url: https://www.cs.sfu.ca/~colour/data2/shi_gehler/png_canon5d_3.zip
    - url: https://github.com/yuanming-hu/fc4/archive/fc86df1ce82308b7dda28d71d705c25d6edd8251.zip
  hint: It takes the four png_canon*.zip, and a ZIP of github.com/yuanming-hu/fc4.
  layout:
    - {keep: ["IMG_*.png", "8D5U*.png"], into: images, published: 568}
    - {keep: ["*_macbeth.txt"], into: coordinates}
    - {keep: [ground_truth.mat]}
    - {keep: [folds.mat]}

nus:
  about: NUS-8 colour constancy set (Cheng et al.)
  licence: see its authors' terms
  hint: >-
    Take each camera's PNG archives and its _gt.mat from
    https://yorkucvil.github.io/projects/public_html/illuminant/illuminant.html
  layout:
    - {keep: ["*_[0-9][0-9][0-9][0-9].png"], into: images}
    - {keep: ["*_gt.mat"], into: ground_truth}

squeezenet:
  about: SqueezeNet 1.1 ImageNet weights, to train FC4 from (torchvision)
  licence: BSD-3-Clause; ImageNet's terms apply
  megabytes: 5
  sources:
    - url: https://download.pytorch.org/models/squeezenet1_1-b8a52dc0.pth
      checksum: sha256:b8a52dc049b60e4b6ab68ad0df457362afab8b6304b2febdc1650a5dab4d7e7b
  weights: {tensors: 50, first: features.0.weight, shape: [64, 3, 3, 3]}

lpips:
  about: LPIPS 0.1 weights, for `score --lpips`; brings alexnet (Zhang et al.)
  licence: BSD-2-Clause
  megabytes: 1
  needs: [alexnet]
  sources:
    - url: https://raw.githubusercontent.com/richzhang/PerceptualSimilarity/082bb24f84c091ea94de2867d34c4544f68e0963/lpips/weights/v0.1/alex.pth
      checksum: sha256:df73285e35b22355a2df87cdb6b70b343713b667eddbda73e1977e0c860835c0
  hint: The file is weights/v0.1/alex.pth in the lpips package.
  weights: {tensors: 5, first: lin1.model.1.weight, shape: [1, 192, 1, 1]}

alexnet:
  about: AlexNet ImageNet weights, whose features LPIPS compares (torchvision)
  licence: BSD-3-Clause; ImageNet's terms apply
  megabytes: 244
  sources:
    - url: https://download.pytorch.org/models/alexnet-owt-7be5be79.pth
      checksum: sha256:7be5be791159472b1fbf3c69796f7cb30dca7ad8466c2df70058c37116cdee02
  weights: {tensors: 10, first: features.0.weight, shape: [64, 3, 11, 11]}

spen-depth:
  about: SPEN's depth denoising data (Belanger et al., from 7-Scenes)
  licence: non-commercial
  sources:
    - url: https://www.cics.umass.edu/~belanger/depth_denoise.tar.gz
  whole: true
  layout:
    - keep: ["*.png", "*.txt"]

calib-crops:
  about: Published calibration crops (Hold-Geoffroy et al.)
  licence: none stated; their panoramas are CC0
  sources:
    - url: https://drive.google.com/uc?id=1qR5kUBLlbjzREEHfSqTGzEOUO4z64rsP
  layout:
    - {keep: ["*.jpg"]}
    - {keep: ["*.json"], optional: true}

calib-records:
  about: Their camera records, for `calib crops --metadata`
  licence: none stated
  sources:
    - url: https://drive.google.com/uc?id=1v7johUDARrr4bAChHd-MuAavqKGpI9Vq
  layout:
    - keep: ["*.json"]

polyhaven:
  about: Tone-mapped panoramas from Poly Haven (polyhaven.com)
  licence: CC0
  api: https://api.polyhaven.com
  layout:
    - keep: ["*.jpg", "*.jpeg", "*.png", "*.webp", "*.hdr", "*.exr"]
